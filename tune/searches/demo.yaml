# `make demo`: a whole search in about three minutes. It starts from the paper's loss weights, M and heads.
base: digits
data: {tasks: [4, 3, 3], holdout: 0.4}
method.assignment: heads
train.epochs: 30
scoring: {spectral: false, beside: false}
trials: 8
select: {top: 1, seeds: 4, rounds: 2}
space:
  method.assignment: [heads, carried, experts]
  method.students: {range: [2, 3]}
  method.student: [tiny, small, medium]
  method.weights.distillation: {log: [0.1, 10]}
  method.weights.clustering: {log: [0.3, 3]}
