# The supervised benchmark at a CPU's budget: about 600 training and 100 test images of each class.
base: fashion-mnist
data: {per_class: 700, holdout: test}
method: {name: fnc2}
train: {epochs: 10, batch_size: 64}
