# TEMI on features, with the trials and the selection that the search `features` gives FBCC.
base: features
method.name: temi
trials: 30
select: {top: 2, seeds: 5, rounds: 3}
space:
  views: {from: views}
  method.learning_rate: {log: [3e-4, 1e-2]}
  method.beta: {range: [0.55, 0.8]}
  method.momentum: [0.8, 0.9, 0.99]
  augment.neighbours: {log: [5, 60]}
  train.epochs: [12, 25, 50, 100]
