# `make demo`: what is best when a run may take only seconds? Its winner need not be best at the preset's full length.
base: digits
data.holdout: 0.5
train.epochs: 4
scoring.spectral: false
trials: 4
prune.enabled: false
select: {top: 1, seeds: 4, rounds: 2}
space:
  method.assignment: [carried, heads]  # The base preset has experts.
  method.students: {range: [2, 5]}
  method.student: [tiny, small, medium]
