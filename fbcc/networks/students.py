"""The students S_t: light networks whose output has the teacher's width."""

from typing import Annotated

import torch
from pydantic import AfterValidator
from torch import Tensor, nn

from fbcc.basics.errors import BadInput
from fbcc.config import plugins
from fbcc.config.schema import require_among
from fbcc.networks.encoder import Encoder, TrunkAndTop, build_small_network, check_input_size
from fbcc.networks.on_rows import ROW_STUDENTS, RowEncoder

PIXEL_STUDENTS = (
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
STUDENTS = tuple(dict.fromkeys([*PIXEL_STUDENTS, *ROW_STUDENTS]))
StudentName = Annotated[
    str, AfterValidator(lambda name: require_among(name, [*STUDENTS, *plugins.get_definitions("student")]))
]
SMALL_WIDTHS = {"tiny": 4, "small": 8, "medium": 12}  # The small teacher has 16.


def build_student(name: str, width: int, channels: int, size: int) -> Encoder:
    if name not in STUDENTS:
        with plugins.blame_user_code(f"the student {name} cannot take images of shape (B, {channels}, {size}, {size})"):
            network = _build_plugin_student(name, channels, size, width, example=torch.zeros(3, channels, size, size))
        return Encoder(network, width, channels, stock=False)
    if name not in PIXEL_STUDENTS:
        raise BadInput(f"method.student={name} takes a frozen backbone's features, as in the preset features")
    if name in SMALL_WIDTHS:
        return build_small_network(channels, SMALL_WIDTHS[name], width)
    from torchvision.models import get_model

    if name.startswith("squeezenet"):
        # SqueezeNet ends in a ReLU. Like the authors, keep its 1,000 outputs and map them linearly.
        convolutions, classifier = get_model(name).children()
        top = [classifier, nn.Flatten(), nn.Linear(1000, width)]
    else:
        *layers, classifier = get_model(name, num_classes=width).children()
        convolutions = nn.Sequential(*(layer for layer in layers if not isinstance(layer, nn.AdaptiveAvgPool2d)))
        top = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), classifier]
    student = TrunkAndTop(nn.Sequential(convolutions, nn.Sequential(*top)), width)
    return check_input_size(student, channels, size, f"method.student={name}")


def build_row_student(name: str, width: int, inputs: int) -> Encoder:
    if name in ROW_STUDENTS:
        return RowEncoder(ROW_STUDENTS[name](inputs, width), width)
    if name in STUDENTS:
        choices = ", ".join(ROW_STUDENTS)
        raise BadInput(f"method.student={name} needs pixels, and would get features. Choose from: {choices}")
    with plugins.blame_user_code(f"the student {name} cannot take features of shape (B, {inputs}); it may need pixels"):
        return RowEncoder(_build_plugin_student(name, inputs, 1, width, example=torch.zeros(3, inputs)), width)


def _build_plugin_student(name: str, channels: int, size: int, width: int, example: Tensor) -> nn.Module:
    network = plugins.get_definitions("student")[name](channels, size, width)
    if not (isinstance(network, nn.Module) and any(parameter.requires_grad for parameter in network.parameters())):
        raise BadInput(f"the student {name} must be an nn.Module with parameters to train")
    with torch.no_grad():
        shape = tuple(network.eval()(example).shape)
    if shape != (3, width):
        raise BadInput(f"the student {name} maps 3 images to the shape {shape}, and it must be (3, {width})")
    return network.train()
