base: photos-resnet50
data: {name: cifar10, size: 32, tasks: 5, per_class: 200, default_holdout: 0.2}
teacher: {input_size: 128}
