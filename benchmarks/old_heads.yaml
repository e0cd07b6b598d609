method.assignment: heads
train.epochs: 30
variants:
  fbcc: {}
  old-heads: {method.weights.old_heads: 1}
