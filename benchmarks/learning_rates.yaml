# Whether distillation still helps once each side has its best learning rate. A lower one forgets less by itself.
base: paper-features
seeds: 8
metrics: [known/acc, known/forgetting]
reference: no-distillation
tuning: {objective: known/acc, sampler: grid, prune.enabled: false, select: {top: 1, seeds: 1, rounds: 1, floor: false}}
variants:
  no-distillation:
    method.weights.distillation: 0
    search: {space: {method.lr.teacher: [1e-4, 3e-4, 7e-4, 2e-3]}}
  fbcc:
    search: {space: {method.lr.teacher: [1e-4, 3e-4, 7e-4, 2e-3]}}
