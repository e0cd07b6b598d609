# The supervised methods by buffer size, between plain fine-tuning and joint training.
base: seq-fashion-mnist
metrics: [class_il/acc, class_il/forgetting, task_il/acc]
reference: fine-tuning
variants:
  fine-tuning: {method.name: der, method.buffer: 0}
  fnc2-prototypes-0: {method.name: fnc2, method.buffer: 0, method.prediction: prototypes}
  fnc2-0: {method.name: fnc2, method.buffer: 0}
  co2l-0: {method.name: co2l, method.buffer: 0}
  fnc2-200: {method.name: fnc2, method.buffer: 200}
  co2l-200: {method.name: co2l, method.buffer: 200}
  cila-200: {method.name: cila, method.buffer: 200}
  icarl-200: {method.name: icarl, method.buffer: 200}
  der-200: {method.name: der, method.buffer: 200}
  der++-200: {method.name: der, method.buffer: 200, method.logit_replay: 0.1, method.label_replay: 0.5}
  gcr-200: {method.name: gcr, method.buffer: 200}
  ocdnet-200: {method.name: ocdnet, method.buffer: 200}
  joint: {method.name: joint}
note: >-
  The number is the training buffer. fnc2-0 and co2l-0 still keep 200 images for their probe, as published;
  fnc2-prototypes-0 keeps none. joint sees all tasks at once.
published:  # The WACV 2025 poster of arXiv 2412.02865, and arXiv 2004.07211 for DER++, in %
  seq-cifar10:
    fnc2-0: {class_il/acc: 69.26, task_il/acc: 94.41}
    co2l-0: {class_il/acc: 58.89, task_il/acc: 86.65}
    fnc2-200: {class_il/acc: 72.63, task_il/acc: 95.31}
    co2l-200: {class_il/acc: 65.57, task_il/acc: 93.43}
    cila-200: {class_il/acc: 67.06, task_il/acc: 94.29}
    icarl-200: {class_il/acc: 49.02, task_il/acc: 88.99}
    der-200: {class_il/acc: 61.93, task_il/acc: 91.40}
    der++-200: {class_il/acc: 64.88, task_il/acc: 91.92}
    gcr-200: {class_il/acc: 64.84, task_il/acc: 90.80}
  seq-cifar100:
    fnc2-0: {class_il/acc: 32.57, task_il/acc: 57.87}
    co2l-0: {class_il/acc: 26.89, task_il/acc: 51.91}
    fnc2-200: {class_il/acc: 34.04, task_il/acc: 59.46}
    co2l-200: {class_il/acc: 27.38, task_il/acc: 53.94}
    icarl-200: {class_il/acc: 28.00, task_il/acc: 51.43}
    der-200: {class_il/acc: 31.23, task_il/acc: 63.09}
    gcr-200: {class_il/acc: 33.69, task_il/acc: 64.24}
  seq-tiny-imagenet:
    fnc2-0: {class_il/acc: 14.54, task_il/acc: 43.81}
    co2l-0: {class_il/acc: 13.43, task_il/acc: 40.21}
    fnc2-200: {class_il/acc: 15.52, task_il/acc: 44.59}
    co2l-200: {class_il/acc: 13.88, task_il/acc: 42.37}
    cila-200: {class_il/acc: 14.55, task_il/acc: 44.15}
    icarl-200: {class_il/acc: 7.53, task_il/acc: 28.19}
    der-200: {class_il/acc: 11.87, task_il/acc: 40.22}
    gcr-200: {class_il/acc: 13.05, task_il/acc: 42.11}
