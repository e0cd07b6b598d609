"""The students S_t: light networks whose output has the teacher's width."""

from typing import Literal

from torch import nn

from fbcc.networks.encoder import Encoder, require_fit, small_network

StudentName = Literal[
    "squeezenet1_1",
    "squeezenet1_0",
    "mobilenet_v3_small",
    "shufflenet_v2_x0_5",
    "shufflenet_v2_x1_0",
    "mobilenet_v2",
    "efficientnet_b0",
    "medium",
    "small",
    "tiny",
]
SMALL_WIDTHS = {"tiny": 4, "small": 8, "medium": 12}  # The small teacher has 16.


def build_student(name: StudentName, width: int, channels: int, size: int) -> Encoder:
    """Every student's network is a pair: its convolutions, and the layers from there to the teacher's width."""
    if name in SMALL_WIDTHS:
        return small_network(channels, SMALL_WIDTHS[name], width)
    from torchvision.models import get_model

    if name.startswith("squeezenet"):
        # SqueezeNet ends in a ReLU. Like the authors, keep its 1,000 outputs and map them linearly.
        convolutions, classifier = get_model(name).children()
        top = [classifier, nn.Flatten(), nn.Linear(1000, width)]
    else:
        *layers, classifier = get_model(name, num_classes=width).children()
        convolutions = nn.Sequential(*(layer for layer in layers if not isinstance(layer, nn.AdaptiveAvgPool2d)))
        top = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), classifier]
    student = Encoder(nn.Sequential(convolutions, nn.Sequential(*top)), width)
    return require_fit(student, channels, size, f"method.student={name}")


def trunk_of(student: Encoder) -> Encoder:
    """The student's own convolutions, pooled. They tell tasks apart better than its output does."""
    convolutions = next(student.network.children())
    channels = [layer.out_channels for layer in convolutions.modules() if isinstance(layer, nn.Conv2d)][-1]
    if any(hasattr(layer, "expand3x3") for layer in convolutions.modules()):
        channels *= 2  # SqueezeNet's last block joins two convolutions side by side.
    side = 2 if channels <= 64 else 1
    pooled = nn.Sequential(convolutions, nn.AdaptiveAvgPool2d(side), nn.Flatten())
    return Encoder(pooled, channels * side**2, student.channels)
