# Needs data.path.
base: paper-cifar100
data: {name: tiny-imagenet}
