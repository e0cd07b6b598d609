# scikit-learn's handwritten digits: no download, and under a minute on a CPU.
data: {name: digits, size: 16, default_holdout: 0.2}
teacher: {arch: small}
method:
  student: small
  lr: {first_teacher: 1e-3, teacher: 1e-3, heads: 1e-3}
augment: {crop_area: 0.25, flip: 0}
train:
  epochs: 75
  batch_size: 64
  precision: float32  # bfloat16 does not speed such small networks up
methods:  # What `method.name=...` starts from: the winners of searches on another sample of the digits.
  cc: {learning_rate: 1.1e-3, instance_temperature: 0.62, cluster_temperature: 0.73}
  cassle:
    {optimiser: adam, learning_rate: 3.9e-4, distillation: 1.5, temperature: 0.41, hidden: 256, embedding: 128, predictor_hidden: 256}
  lump: {base: barlow, optimiser: adam, learning_rate: 1e-4, weight_decay: 0, embedding: 128, mixup: 0.06}
  ccl: {optimiser: adam, learning_rate: 1e-4, queue: 256, old_queue: 64, momentum: 0.8, temperature: 0.86, distillation: 0.3}
  stam: {patches: [6, 8, 10], short_term: 400, matches: 3, novelty: 0.71, described_by: all}
  fnc2: {optimiser: adam, learning_rate: 1e-3, probe_epochs: 10}
  co2l: {optimiser: adam, learning_rate: 1e-3, probe_epochs: 10, probe_learning_rate: 0.1}
  cila: {optimiser: adam, learning_rate: 1e-3, probe_epochs: 10, probe_learning_rate: 0.1}
  icarl: {optimiser: adam, learning_rate: 3e-3, schedule: constant}
  der: {optimiser: adam, learning_rate: 3e-3, logit_replay: 1}
  gcr: {optimiser: adam, learning_rate: 3e-3, contrast_replay: 0.1}
  ocdnet: {optimiser: adam, learning_rate: 1e-3, momentum: 0.99, update_chance: 1}
  joint: {optimiser: adam, learning_rate: 3e-3, schedule: cosine}
