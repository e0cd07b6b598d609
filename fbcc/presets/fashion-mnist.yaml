# A few minutes on a CPU.
base: digits
data: {name: fashion-mnist, size: 28, per_class: 1250}
augment: {crop_area: 0.5, flip: 0.5}
train: {epochs: 20, batch_size: 128}
methods:
  ccl: {queue: 512, old_queue: 128}
  stam: {patches: [8, 13, 20], matches: 30}
