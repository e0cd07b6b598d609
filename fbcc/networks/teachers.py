"""The teacher T."""

import math
import re
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, field_validator
from torch import nn

from fbcc.config.schema import Section
from fbcc.networks.encoder import Encoder, build_small_network, check_input_size
from fbcc.networks.on_rows import RowEncoder, build_perceptron
from fbcc.networks.pretrained import WEIGHT_FILES, PretrainedEncoder, build_timm_network

RESNETS = ("resnet18", "resnet34", "resnet50")


class TeacherSettings(Section):
    arch: str = "resnet18"
    """`resnet18`, `resnet34`, `resnet50`, `small` (three convolutions, for CPUs), or the name of a timm model."""
    stem: Literal["imagenet", "small"] = "imagenet"
    """A ResNet's first layers. `small` is a 3x3 convolution without pooling, which keeps more of a small image."""
    pretrained: str | None = None
    """A timm name such as `resnet50.a1_in1k`, which replaces `teacher.arch`; or a weights file for `teacher.arch`."""
    fine_tune: bool = False
    """Train a pretrained teacher further. Otherwise it is a frozen backbone, and a method takes its features."""
    input_size: int | None = Field(None, ge=16, le=1024)
    """The side that a pretrained teacher sees, rounded up to whole patches. Default: its checkpoint's."""
    crop: bool = True
    """Cut off the margin that a pretrained teacher's checkpoint does. With `data.fit=pad` the default is `false`."""
    width: int = Field(128, ge=2, le=4096)
    """Width of the two layers that train as the teacher on a frozen backbone's features, or on embeddings."""

    @field_validator("pretrained")
    @classmethod
    def _make_path_absolute(cls, source: str | None) -> str | None:
        return str(Path(source).expanduser().absolute()) if source and source.endswith(WEIGHT_FILES) else source

    @property
    def is_frozen(self) -> bool:
        return bool(self.pretrained) and not self.fine_tune

    @property
    def file(self) -> str | None:
        return self.pretrained if self.pretrained and self.pretrained.endswith(WEIGHT_FILES) else None

    @property
    def timm_name(self) -> str:
        """The name of a pretrained teacher's architecture."""
        return self.arch if self.file else str(self.pretrained)

    def with_whole_patches(self) -> Self:
        """Round a transformer's input up to whole patches. It would otherwise ignore the image's edge."""
        patch = re.search(r"_p(?:atch)?(\d+)(_|\.|$)", self.timm_name) if self.pretrained else None
        if not (patch and self.input_size):
            return self
        side = int(patch[1])
        return self.model_copy(update={"input_size": side * math.ceil(self.input_size / side)})


def build_teacher(settings: TeacherSettings, channels: int, size: int) -> Encoder:
    teacher: Encoder
    if settings.pretrained:
        teacher = PretrainedEncoder(settings.timm_name, settings.file, settings.input_size, crop=settings.crop)
    elif settings.arch == "small":
        teacher = build_small_network(channels, width=16, features=128)
    elif settings.arch in RESNETS:
        teacher = _build_resnet(settings)
    else:
        teacher = build_timm_network(settings.arch, size)
    name = settings.timm_name if settings.pretrained else settings.arch
    return check_input_size(teacher, channels, size, f"teacher.arch={name}")


def build_row_teacher(settings: TeacherSettings, inputs: int) -> Encoder:
    return RowEncoder(build_perceptron(inputs, settings.width, hidden=settings.width), settings.width)


def _build_resnet(settings: TeacherSettings) -> Encoder:
    from torchvision.models import get_model

    network = get_model(settings.arch)
    width, network.fc = network.fc.in_features, nn.Identity()
    if settings.stem == "small":
        network.conv1, network.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    return Encoder(network, width)
