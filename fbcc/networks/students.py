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
    if name in SMALL_WIDTHS:
        return small_network(channels, SMALL_WIDTHS[name], width)
    from torchvision.models import get_model

    if name.startswith("squeezenet"):
        # SqueezeNet ends in a ReLU. Like the authors, keep its 1,000 outputs and map them linearly.
        network = nn.Sequential(get_model(name), nn.Linear(1000, width))
    else:
        network = get_model(name, num_classes=width)
    return require_fit(Encoder(network, width), channels, size, f"method.student={name}")
