# The default of `fbcc learn`: a frozen DINOv2 small (Oquab et al., 2023), downloaded once (88 MB). No network trains.
data: {name: folder, size: 168}
teacher: {pretrained: vit_small_patch14_dinov2.lvd142m, input_size: 168}
