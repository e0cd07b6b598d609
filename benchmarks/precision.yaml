# Does bfloat16 cost accuracy?
base: digits
train.epochs: 30
metrics: [known/acc, global/acc, heads/known/acc]
variants:
  float32: {train.precision: float32}
  bfloat16: {train.precision: bfloat16}
