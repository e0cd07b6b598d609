# The paper's CIFAR-100 protocol, heads and loss weights, on a frozen DINOv2's features. Its teacher really forgets.
# This is a model of the paper's experiment that runs on a CPU. To cluster photos, `frozen` is far better.
base: features
data: {tasks: 10}
method: {students: 5, assignment: heads}
