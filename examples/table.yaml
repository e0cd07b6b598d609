# Does a loss of your own help? FBCC with it, FBCC without it and the strongest rival each get the same search.
base: features
plugins: [loss.py]
trials: 20
seeds: 10
reference: baseline++
tuning: {select: {top: 2, seeds: 3, rounds: 1}}
variants:
  baseline++: {search: baseline++}
  fbcc: {search: features}
  fbcc-spread:
    search: features
    space.method.weights.spread: {log: [0.1, 10]}
    method.weights.spread: 1
  frozen: {method.name: frozen}
