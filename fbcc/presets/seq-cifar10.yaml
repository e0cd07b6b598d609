# The supervised benchmark. Each method has its own published schedule.
data: {name: cifar10, tasks: 5, holdout: test, class_order: label}
teacher: {arch: resnet18, stem: small}
method: {name: fnc2}
augment: {crop_area: 0.2}
methods:
  fnc2: {train: {first_epochs: 500, epochs: 100, batch_size: 512}}
  co2l: {train: {first_epochs: 500, epochs: 100, batch_size: 512}}
  cila: {train: {first_epochs: 500, epochs: 100, batch_size: 512}}
  icarl: {train: {epochs: 50, batch_size: 32}}
  der: {train: {epochs: 50, batch_size: 32}}
  gcr: {train: {epochs: 50, batch_size: 32}}
  ocdnet: {train: {epochs: 50, batch_size: 32}}
  joint: {train: {epochs: 50, batch_size: 32}}
