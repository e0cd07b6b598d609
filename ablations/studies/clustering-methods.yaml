# The paper's Table 1: FBCC and its rivals, with the same teacher, stream, seeds and epochs.
base: digits
metrics: [spectral/acc, spectral/forgetting, known/acc, known/forgetting, global/acc]
reference: fbcc
trials: 0  # Each method as the preset has it. With trials=20, each is first tuned with so many.
tuning: {select: {top: 2, seeds: 3, rounds: 1}}
variants:
  fbcc: {search: digits, method.name: fbcc, method.assignment: heads}
  fbcc-carried: {search: digits, method.name: fbcc, method.assignment: carried}
  fbcc-experts: {search: digits, method.name: fbcc, method.assignment: experts}
  cassle: {search: cassle, method.name: cassle}
  lump: {search: lump, method.name: lump}
  ccl: {search: ccl, method.name: ccl}
  cassle-carried: {search: cassle, method.name: cassle, method.assignment: carried}
  lump-carried: {search: lump, method.name: lump, method.assignment: carried}
  ccl-carried: {search: ccl, method.name: ccl, method.assignment: carried}
  stam: {search: stam, method.name: stam}
  fine-tuning: {search: cassle, method.name: cassle, method.distillation: 0}
  pixels: {method.name: pixels}
  kmeans: {method.name: kmeans, method.features: pixels}
  untrained: {method.name: kmeans, method.features: teacher}
  cc-offline: {search: cc, method.name: cc}
  co2l-uses-labels: {search: {space: {method.learning_rate: {log: [1e-4, 1e-2]}}}, method.name: co2l}
  ocdnet-uses-labels: {search: {space: {method.learning_rate: {log: [1e-4, 1e-2]}}}, method.name: ocdnet}
note: >-
  cc-offline sees all tasks at once, and STAM makes one pass. The paper does not say how it matched its rivals' spectral
  clusters to classes; some of its CIFAR-10 figures are below 50%, which matching within a task cannot give.
published:  # arXiv 2405.19234, in %
  paper-cifar10:
    fbcc: {known/acc: 75.35, known/forgetting: 2.12}
    cassle: {spectral/acc: 40.56, spectral/forgetting: 3.28}
    lump: {spectral/acc: 56.43, spectral/forgetting: 12.76}
    ccl: {spectral/acc: 36.56, spectral/forgetting: 6.21}
    stam: {spectral/acc: 39.61, spectral/forgetting: 5.15}
    co2l-uses-labels: {spectral/acc: 28.35, spectral/forgetting: 14.05}
    ocdnet-uses-labels: {spectral/acc: 40.41, spectral/forgetting: 7.03}
  paper-cifar100:
    fbcc: {known/acc: 38.33, known/forgetting: 3.81}
    cassle: {spectral/acc: 36.67, spectral/forgetting: 3.92}
    lump: {spectral/acc: 19.53, spectral/forgetting: 6.16}
    ccl: {spectral/acc: 19.59, spectral/forgetting: 8.51}
    stam: {spectral/acc: 25.34, spectral/forgetting: 6.25}
    co2l-uses-labels: {spectral/acc: 19.88, spectral/forgetting: 10.30}
    ocdnet-uses-labels: {spectral/acc: 18.06, spectral/forgetting: 7.46}
  paper-tiny-imagenet:
    fbcc: {known/acc: 18.25, known/forgetting: 2.03}
    cassle: {spectral/acc: 17.45, spectral/forgetting: 2.69}
    lump: {spectral/acc: 10.53, spectral/forgetting: 2.51}
    ccl: {spectral/acc: 8.21, spectral/forgetting: 4.68}
    stam: {spectral/acc: 9.21, spectral/forgetting: 4.26}
    co2l-uses-labels: {spectral/acc: 8.69, spectral/forgetting: 4.95}
    ocdnet-uses-labels: {spectral/acc: 7.97, spectral/forgetting: 5.31}
