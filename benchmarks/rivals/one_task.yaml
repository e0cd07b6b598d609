# Do the methods learn anything? All ten digits as one task: no ceiling, and nothing to forget.
base: digits
data.tasks: 1
metrics: [spectral/acc, global/acc]
reference: untrained
variants:
  untrained: {method.name: kmeans, method.features: teacher}
  fbcc: {method.assignment: heads}
  cassle: {method.name: cassle}
  lump: {method.name: lump}
  ccl: {method.name: ccl}
  lump-fast: {method: {name: lump, learning_rate: 1e-3}}
  ccl-fast: {method: {name: ccl, learning_rate: 1e-3, temperature: 0.2}}
  ccl-fast-steady-keys: {method: {name: ccl, learning_rate: 1e-3, temperature: 0.2, momentum: 0.99}}
