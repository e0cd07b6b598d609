# FBCC and its rivals on one frozen backbone's features: fbcc ablate feature-methods data.path=FOLDER
base: features
metrics: [global/acc, known/acc]
reference: frozen
variants:
  frozen: {method.name: frozen}
  kmeans: {method.name: kmeans}
  fbcc: {method.name: fbcc}
  fbcc-heads: {method.name: fbcc, method.assignment: heads}
  fbcc-heads-replay: {method.name: fbcc, method.assignment: heads, method.weights.replay: 1}
  baseline: {method.name: baseline}
  baseline++: {method.name: baseline++}
  baseline++-gaussians: {method.name: baseline++, method.assignment: gaussians}
  cassle: {method.name: cassle}
  temi-offline: {method.name: temi}
  ceiling-uses-labels: {method.name: ceiling}
