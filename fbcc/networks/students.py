"""The students S_t: light networks whose output has the teacher's width."""

from typing import Annotated

import torch
from pydantic import AfterValidator
from torch import nn

from fbcc.basics.errors import BadInput
from fbcc.config import plugins
from fbcc.config.schema import require_among
from fbcc.networks.encoder import Encoder, require_fit, small_network

STUDENTS = (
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
)
StudentName = Annotated[str, AfterValidator(lambda name: require_among(name, [*STUDENTS, *plugins.named("student")]))]
SMALL_WIDTHS = {"tiny": 4, "small": 8, "medium": 12}  # The small teacher has 16.


def build_student(name: str, width: int, channels: int, size: int) -> Encoder:
    """A stock student's network is a pair: its convolutions, and the layers from there to the teacher's width."""
    if name not in STUDENTS:
        return _plugged_in(name, width, channels, size)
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


def _plugged_in(name: str, width: int, channels: int, size: int) -> Encoder:
    with plugins.blamed(f"the student {name} cannot take images of shape (B, {channels}, {size}, {size})"):
        network = plugins.named("student")[name](channels, size, width)
        if not (isinstance(network, nn.Module) and any(each.requires_grad for each in network.parameters())):
            raise BadInput(f"the student {name} must be an nn.Module with parameters to train")
        with torch.no_grad():
            shape = tuple(network.eval()(torch.zeros(3, channels, size, size)).shape)
    if shape != (3, width):
        raise BadInput(f"the student {name} maps 3 images to the shape {shape}, and it must be (3, {width})")
    return Encoder(network.train(), width, channels, stock=False)


def trunk_of(student: Encoder) -> Encoder:
    """The student's own convolutions, pooled. They tell tasks apart better than its output does."""
    if not student.stock:
        return student  # Where a user's convolutions end is not known.
    convolutions = next(student.network.children())
    channels = [layer.out_channels for layer in convolutions.modules() if isinstance(layer, nn.Conv2d)][-1]
    if any(hasattr(layer, "expand3x3") for layer in convolutions.modules()):
        channels *= 2  # SqueezeNet's last block joins two convolutions side by side.
    side = 2 if channels <= 64 else 1
    pooled = nn.Sequential(convolutions, nn.AdaptiveAvgPool2d(side), nn.Flatten())
    return Encoder(pooled, channels * side**2, student.channels)
