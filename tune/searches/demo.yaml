# `make demo`: a whole search in about three minutes. Tasks of three or four digits tell settings apart better than pairs.
base: digits
data: {tasks: [4, 3, 3], holdout: 0.4}
train.epochs: 20
scoring.spectral: false
trials: 10
select: {top: 1, seeds: 4, rounds: 2}
space:
  method.students: {range: [2, 3]}
  method.student: [tiny, small, medium]
  method.weights.distillation: {log: [0.1, 10]}
  method.weights.clustering: {log: [0.1, 3]}
  method.weights.entropy: {log: [0.3, 3]}
