# Needs data.path.
base: paper-cifar100
data: {name: tiny-imagenet}
methods:
  stam: {patches: [10, 18, 26]}
