# The paper's CIFAR-10 run. All else is a default, and docs/methods.md lists what differs from the authors' runs.
data: {name: cifar10, tasks: 5, class_order: label, train_on_test: true}
teacher: {arch: resnet18}
method: {students: 3, student: squeezenet1_1, assignment: heads, distillation_form: authors}
train:
  first_epochs: 1000
  epochs: 400
  batch_size: 512  # the authors' 256 on each of two GPUs
