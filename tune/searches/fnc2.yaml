# FNC2's focal exponent, temperatures and alpha schedule. base=seq-cifar10 switches to the published benchmark.
base: seq-fashion-mnist
method.name: fnc2
space:
  method.gamma: [0, 1, 2, 4, 7]
  method.temperature: {log: [0.05, 1]}
  method.kappa: {log: [0.05, 0.5]}
  method.kappa_past: {log: [0.01, 0.2]}
  method.zeta: {log: [0.05, 0.5]}
  method.zeta_past: {log: [0.01, 0.2]}
  method.alpha_start: {range: [0, 0.5]}
  method.alpha_stop: {range: [0.5, 1]}
