# Does a variant of your own help? FBCC with a moving average and FBCC without one each get the same search.
base: features
plugins: [ema.py]
trials: 20
seeds: 10
reference: fbcc
tuning: {select: {top: 2, seeds: 3, rounds: 1}}
variants:
  fbcc: {search: features}
  ema:
    search: features
    method.name: ema
    space.method.consistency: {log: [0.1, 10]}
    space.method.momentum: [0.9, 0.99]
  frozen: {method.name: frozen}
