# FBCC and its rivals on five data sets. Each is tuned on half of the classes, and judged on the others.
# First run benchmarks/halves.py on each folder.
base: features
data.size: 112
teacher.input_size: 112
seeds: 8
metrics: [global/acc]
reference: frozen
trials: 10
tuning: {select: {top: 1, seeds: 3, rounds: 1, floor: false}}
variants:
  frozen: {method.name: frozen}
  frozen-tuned: {search: views}
  fbcc: {}
  fbcc-tuned: {search: features}
  ceiling: {method.name: ceiling}
datasets:
  letters:
    data: {path: letters-report, tasks: 2, per_class: 120}
    tuning.data.path: letters-tune
    variants: {baseline++-tuned: {search: baseline++}}
  CIFAR-100:
    data: {path: cifar100-report, tasks: 5, per_class: 60}
    tuning.data.path: cifar100-tune
    variants: {baseline++-tuned: {search: baseline++}, temi-tuned: {search: temi}}
  CIFAR-10:
    data: {path: cifar10-report, tasks: 2, per_class: 150}
    tuning.data.path: cifar10-tune
    variants: {baseline++-tuned: {search: baseline++}}
  shop photos:
    data: {path: grocery-report, tasks: 3, per_class: 60}
    tuning.data.path: grocery-tune
    variants: {baseline++-tuned: {search: baseline++}}
  Fashion-MNIST:
    data: {path: fashion-report, tasks: 2, per_class: 150}
    tuning.data.path: fashion-tune
