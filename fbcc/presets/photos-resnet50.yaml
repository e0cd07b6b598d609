# A frozen ImageNet ResNet-50, downloaded once (100 MB). No network trains.
data: {name: folder, size: 168}
teacher: {pretrained: resnet50.a1_in1k, input_size: 160}
