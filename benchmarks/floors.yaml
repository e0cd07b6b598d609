# What a method that trains must beat. No network trains in any of these.
base: digits
scoring.spectral: false
seeds: 12
metrics: [known/acc, global/acc]
variants:
  kmeans: {method.name: kmeans, method.features: pixels}
  untrained: {method.name: kmeans, method.features: teacher}
  pixels: {method.name: pixels}
