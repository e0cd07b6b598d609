base: paper-cifar10
data: {name: cifar100, tasks: 10}
method: {students: 5}
