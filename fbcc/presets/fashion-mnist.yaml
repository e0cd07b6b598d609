# A few minutes on a CPU.
base: digits
data: {name: fashion-mnist, size: 28, per_class: 1250}
augment: {flip: 0.5}
train: {epochs: 30, batch_size: 128}
