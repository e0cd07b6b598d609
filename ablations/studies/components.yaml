# The paper's Table 2: what each part of FBCC contributes.
base: digits
metrics: [global/acc, known/acc, known/forgetting]
variants:
  fbcc: {}
  no-prototypes: {method.prototypes: false}
  no-distillation: {method.weights.distillation: 0}
  frozen-teacher: {method.distill_from: teacher}
published:  # arXiv 2405.19234, in %
  paper-cifar10:
    fbcc: {known/acc: 75.35, known/forgetting: 2.12}
    no-prototypes: {known/acc: 75.00, known/forgetting: 2.19}
    no-distillation: {known/acc: 67.54, known/forgetting: 9.21}
    frozen-teacher: {known/acc: 70.69, known/forgetting: 4.63}
  paper-cifar100:
    fbcc: {known/acc: 38.33, known/forgetting: 3.81}
    no-prototypes: {known/acc: 37.61, known/forgetting: 4.10}
    no-distillation: {known/acc: 32.47, known/forgetting: 13.31}
    frozen-teacher: {known/acc: 35.21, known/forgetting: 6.41}
  paper-tiny-imagenet:
    fbcc: {known/acc: 18.25, known/forgetting: 2.03}
    no-prototypes: {known/acc: 17.91, known/forgetting: 2.37}
    no-distillation: {known/acc: 14.28, known/forgetting: 6.58}
    frozen-teacher: {known/acc: 15.28, known/forgetting: 3.01}
