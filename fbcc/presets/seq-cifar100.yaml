# Five tasks of 20 classes.
base: seq-cifar10
data: {name: cifar100}
methods:
  fnc2: {gamma: 4}
  icarl: {learning_rate: 0.3}
  der: {schedule: steps}
  ocdnet: {update_chance: 0.1}
