base: paper-cifar10
data: {name: cifar100, tasks: 10}
method: {students: 5}
methods:
  stam: {patches: [10, 14, 18]}
