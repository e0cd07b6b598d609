# The supervised benchmark at a CPU's budget: about 1,200 training and 200 test images of each class.
base: fashion-mnist
data: {per_class: 1400, holdout: test}
method: {name: fnc2}
train: {epochs: 10}
