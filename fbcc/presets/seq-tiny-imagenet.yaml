# Needs data.path.
base: seq-cifar10
data: {name: tiny-imagenet, tasks: 10}
augment: {crop_area: 0.1}
methods:
  fnc2:
    {train.epochs: 50, learning_rate: 0.1, warm_up: 0.2, kappa: 0.1, kappa_past: 0.1, embedding: 256, gamma: 4, alpha_start: 0.4}
  co2l: {train.epochs: 50, learning_rate: 0.1, warm_up: 0.2, kappa: 0.1, kappa_past: 0.1, probe_learning_rate: 0.1}
  cila: {train.epochs: 50, learning_rate: 0.1, warm_up: 0.2, kappa: 0.1, kappa_past: 0.1, probe_learning_rate: 0.1}
  icarl: {train.epochs: 100, learning_rate: 0.03}
  der: {train.epochs: 100, logit_replay: 0.1}
  gcr: {train.epochs: 100}
  ocdnet: {update_chance: 0.04}
  joint: {train.epochs: 100}
