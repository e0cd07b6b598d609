# FBCC and its rivals on one frozen backbone's features, each tuned with as many trials as the others:
# fbcc ablate feature-methods data.path=FOLDER
base: features
metrics: [global/acc, known/acc]
reference: frozen
trials: 20
tuning: {select: {top: 2, seeds: 3, rounds: 1, floor: false}}
variants:
  frozen: {search: views}
  kmeans: {search: views, method.name: kmeans}
  fbcc-untuned: {}
  fbcc: {search: features}
  fbcc-heads-replay:
    search: features
    method: {assignment: heads, split: head}
    method.weights.replay: 1
  baseline: {search: baseline++, method.name: baseline, space.method.replay: null}
  baseline++: {search: baseline++}
  baseline++-gaussians: {search: baseline++, method.assignment: gaussians}
  cassle:
    method.name: cassle
    search:
      space:
        views: {from: views}
        method.learning_rate: {log: [1e-4, 1e-2]}
        method.distillation: {log: [0.3, 10]}
        method.temperature: {log: [0.1, 1]}
        augment.neighbours: {log: [5, 60]}
  temi-offline: {search: temi}
  ceiling-uses-labels: {search: views, method.name: ceiling, objective: global/acc}
