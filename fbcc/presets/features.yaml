# FBCC on a frozen DINOv2 small: its teacher and students are small networks on the features. Seconds on a CPU.
# The loss weights and temperatures are the paper's.
base: photos
data: {default_holdout: 0.2, redraw_cap: false}
method:
  name: fbcc
  student: small
  assignment: gaussians
  split: head
  lr: {first_teacher: 2e-3, teacher: 2e-3, heads: 2e-3, student: 2e-3}
train: {epochs: 12, batch_size: 128, precision: float32}
scoring: {spectral: false, beside: false}
methods:
  cassle: {optimiser: adam, learning_rate: 1e-3, hidden: 192, embedding: 128, predictor_hidden: 128}
  baseline: {optimiser: adam, learning_rate: 1e-2}
  baseline++: {optimiser: adam, learning_rate: 1e-2}
  temi: {learning_rate: 1e-3, momentum: 0.9, heads: 8, hidden: 128, bottleneck: 64}
