# `make demo`: short runs and a small space. Half of the digits are held out, so that few seeds can tell a gain.
base: digits
defaults: {method.assignment: carried}
data.holdout: 0.5
train.epochs: 4
scoring.spectral: false
trials: 8
prune.enabled: false
select: {top: 1, seeds: 4, rounds: 3}
space:
  method.students: {range: [2, 5]}
  method.student: [tiny, small, medium]
  method.weights.distillation: {log: [0.1, 3]}
  augment.crop_area: {range: [0.2, 0.9]}
