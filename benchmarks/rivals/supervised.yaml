# Six configs for each supervised method, on another sample of the data. The small presets take the best class_il of each.
base: seq-fashion-mnist
data: {seed: 7, holdout: 0.2}
scoring.spectral: false
seed: 100
seeds: 1
metrics: class_il
variants:
  fnc2-a: {method: {name: fnc2, buffer: 200, temperature: 0.5}}
  fnc2-b: {method: {name: fnc2, buffer: 200, temperature: 0.1}}
  co2l-a: {method: {name: co2l, temperature: 0.5}}
  co2l-b: {method: {name: co2l, temperature: 0.1}}
  icarl-a: {method: {name: icarl, schedule: constant}}
  icarl-b: {method: {name: icarl, schedule: cosine}}
  der-a: {method: {name: der, logit_replay: 0.3}}
  der-b: {method: {name: der, logit_replay: 1}}
  gcr-a: {method: {name: gcr, contrast_replay: 0}}
  gcr-b: {method: {name: gcr, contrast_replay: 0.1}}
  ocdnet-a: {method: {name: ocdnet, momentum: 0.9}}
  ocdnet-b: {method: {name: ocdnet, momentum: 0.99}}
  joint-a: {method: {name: joint, schedule: constant}}
  joint-b: {method: {name: joint, schedule: cosine}}
grid:
  method.learning_rate: [3e-4, 1e-3, 3e-3]
