# The paper's Tables 1 and 2 and its Figure 2. Give each data set as a column, under the paper's name for it:
# fbcc ablate paper datasets.CIFAR-100=cifar100.npz datasets.CIFAR-10=cifar10.npz datasets.CIFAR-10.data.tasks=5
base: paper-features
metrics: [known/acc, known/forgetting]
reference: fbcc
tables:
  Methods (the paper's Table 1):
    [fbcc, cassle, lump, ccl, stam, co2l-uses-labels, ocdnet-uses-labels, baseline++, kmeans, frozen, pixels]
  Ablations (the paper's Table 2): [fbcc, no-prototypes, no-distillation, frozen-teacher]
variants:
  fbcc: {}
  no-prototypes: {method.prototypes: false}
  no-distillation: {method.weights.distillation: 0}
  frozen-teacher: {method.distill_from: teacher}
  paper-losses: {grid: {method.students: {range: [2, tasks]}}}
  old-heads: {method.weights.old_heads: 1, grid: {method.students: {range: [2, tasks]}}}
  cassle: {method.name: cassle}
  kmeans: {method.name: kmeans}
  # These take only pixels, or only features.
  lump: {method.name: lump, optional: true}
  ccl: {method.name: ccl, optional: true}
  stam: {method.name: stam, optional: true}
  co2l-uses-labels: {method.name: co2l, optional: true}
  ocdnet-uses-labels: {method.name: ocdnet, optional: true}
  pixels: {method.name: pixels, optional: true}
  baseline++: {method.name: baseline++, optional: true}
  frozen: {method.name: frozen, optional: true}
note: >-
  The curve over method.students is the paper's Figure 2, which shows large gains up to M = 5 on CIFAR-100, and little
  after. old-heads is not in the paper. Every method has its preset's settings, untuned. The paper scores its rivals by
  spectral clustering, and here all are scored alike.
published:  # arXiv 2405.19234, in %
  paper-cifar10:
    fbcc: {known/acc: 75.35, known/forgetting: 2.12}
    no-prototypes: {known/acc: 75.00, known/forgetting: 2.19}
    no-distillation: {known/acc: 67.54, known/forgetting: 9.21}
    frozen-teacher: {known/acc: 70.69, known/forgetting: 4.63}
    cassle: {known/acc: 40.56, known/forgetting: 3.28}
    lump: {known/acc: 56.43, known/forgetting: 12.76}
    ccl: {known/acc: 36.56, known/forgetting: 6.21}
    stam: {known/acc: 39.61, known/forgetting: 5.15}
    co2l-uses-labels: {known/acc: 28.35, known/forgetting: 14.05}
    ocdnet-uses-labels: {known/acc: 40.41, known/forgetting: 7.03}
  paper-cifar100:
    fbcc: {known/acc: 38.33, known/forgetting: 3.81}
    no-prototypes: {known/acc: 37.61, known/forgetting: 4.10}
    no-distillation: {known/acc: 32.47, known/forgetting: 13.31}
    frozen-teacher: {known/acc: 35.21, known/forgetting: 6.41}
    cassle: {known/acc: 36.67, known/forgetting: 3.92}
    lump: {known/acc: 19.53, known/forgetting: 6.16}
    ccl: {known/acc: 19.59, known/forgetting: 8.51}
    stam: {known/acc: 25.34, known/forgetting: 6.25}
    co2l-uses-labels: {known/acc: 19.88, known/forgetting: 10.30}
    ocdnet-uses-labels: {known/acc: 18.06, known/forgetting: 7.46}
  paper-tiny-imagenet:
    fbcc: {known/acc: 18.25, known/forgetting: 2.03}
    no-prototypes: {known/acc: 17.91, known/forgetting: 2.37}
    no-distillation: {known/acc: 14.28, known/forgetting: 6.58}
    frozen-teacher: {known/acc: 15.28, known/forgetting: 3.01}
    cassle: {known/acc: 17.45, known/forgetting: 2.69}
    lump: {known/acc: 10.53, known/forgetting: 2.51}
    ccl: {known/acc: 8.21, known/forgetting: 4.68}
    stam: {known/acc: 9.21, known/forgetting: 4.26}
    co2l-uses-labels: {known/acc: 8.69, known/forgetting: 4.95}
    ocdnet-uses-labels: {known/acc: 7.97, known/forgetting: 5.31}
