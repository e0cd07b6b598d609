# The default of `fbcc learn` with a supervised method: an ImageNet ResNet-18 (45 MB, downloaded once), tuned gently.
data: {name: folder, size: 96, default_holdout: 0.2}
teacher: {pretrained: resnet18.a1_in1k, fine_tune: true, input_size: 96}
method: {name: fnc2}
augment: {crop_area: 0.5, greyscale: 0}
train: {epochs: 5, batch_size: 64}
methods:
  fnc2: {optimiser: adam, learning_rate: 1e-4, temperature: 0.2, probe_epochs: 5}
  co2l: {optimiser: adam, learning_rate: 1e-4, temperature: 0.2, probe_epochs: 5, probe_learning_rate: 0.1}
  cila: {optimiser: adam, learning_rate: 1e-4, temperature: 0.2, probe_epochs: 5, probe_learning_rate: 0.1}
