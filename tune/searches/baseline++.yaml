# Baseline++ on features, with the trials and the selection that the search `features` gives FBCC.
# Its step is cheaper, so it may take more epochs.
base: features
method.name: baseline++
trials: 30
select: {top: 2, seeds: 5, rounds: 3}
space:
  views: {from: views}
  method.learning_rate: {log: [3e-3, 0.3]}
  method.temperature: {log: [0.03, 0.3]}
  method.epsilon: {log: [0.02, 0.2]}
  method.replay: {log: [0.3, 10]}
  augment.neighbours: {log: [5, 60]}
  augment.dropout: {range: [0, 0.4]}
  train.epochs: [12, 25, 50, 100]
