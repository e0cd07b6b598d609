# Where the rivals' searches start: FBCC's optimiser and narrow projectors, on the data and epochs of FBCC's own search.
base: digits
data.seed: 7
train.epochs: 30
methods:
  cc: {learning_rate: 1e-3, instance_temperature: 0.5, cluster_temperature: 1}
  cassle: {base: simclr, learning_rate: 1e-3, distillation: 1, temperature: 0.2}
  lump: {base: simsiam, learning_rate: 1e-3, mixup: 0.4}
  ccl: {learning_rate: 1e-3, queue: 128, momentum: 0.9, temperature: 0.2, distillation: 0.1}
  stam: {patches: [8, 10, 12], short_term: 200, matches: 10, novelty: 0.95, described_by: last}
