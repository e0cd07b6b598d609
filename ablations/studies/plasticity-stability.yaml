# FNC2's own ablation: each plasticity loss with each stability loss, at training buffers of 0 and 200.
base: seq-fashion-mnist
method.name: fnc2
metrics: [class_il/acc, class_il/forgetting, task_il/acc]
reference: fnc2-hsd-0
variants:
  fnc2-hsd-0: {method: {plasticity: fnc2, stability: hsd, buffer: 0}}
  fnc2-sprd-0: {method: {plasticity: fnc2, stability: sprd, buffer: 0}}
  fnc2-ird-0: {method: {plasticity: fnc2, stability: ird, buffer: 0}}
  fnc2-none-0: {method: {plasticity: fnc2, stability: none, buffer: 0}}
  supcon-ird-0: {method: {plasticity: supcon, stability: ird, buffer: 0}}
  supcon-none-0: {method: {plasticity: supcon, stability: none, buffer: 0}}
  fnc2-hsd-200: {method: {plasticity: fnc2, stability: hsd, buffer: 200}}
  fnc2-sprd-200: {method: {plasticity: fnc2, stability: sprd, buffer: 200}}
  fnc2-ird-200: {method: {plasticity: fnc2, stability: ird, buffer: 200}}
  fnc2-none-200: {method: {plasticity: fnc2, stability: none, buffer: 200}}
  supcon-ird-200: {method: {plasticity: supcon, stability: ird, buffer: 200}}
  supcon-none-200: {method: {plasticity: supcon, stability: none, buffer: 200}}
  fine-tuning: {method: {name: der, buffer: 0}}
  joint: {method: {name: joint}}
note: >-
  All but the last two keep 200 images for their probe. The supcon rows have FNC2's projector and predictor;
  the published ones are Co2L's.
published:  # arXiv 2412.02865, in %
  seq-cifar10:
    fnc2-hsd-0: {class_il/acc: 69.26}
    fnc2-sprd-0: {class_il/acc: 64.17}
    fnc2-ird-0: {class_il/acc: 63.65}
    fnc2-none-0: {class_il/acc: 53.59}
    supcon-ird-0: {class_il/acc: 58.89}
    supcon-none-0: {class_il/acc: 53.25}
    fnc2-hsd-200: {class_il/acc: 72.63}
    fnc2-sprd-200: {class_il/acc: 69.20}
    fnc2-ird-200: {class_il/acc: 70.54}
    fnc2-none-200: {class_il/acc: 53.62}
    supcon-ird-200: {class_il/acc: 65.57}
    supcon-none-200: {class_il/acc: 53.57}
