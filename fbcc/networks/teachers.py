"""The teacher T."""

from typing import Literal

from torch import nn

from fbcc.errors import BadInput
from fbcc.networks.encoder import Encoder, require_fit, small_network
from fbcc.settings import Section, nearest

RESNETS = ("resnet18", "resnet34", "resnet50")


class TeacherSettings(Section):
    arch: str = "resnet18"
    """`resnet18`, `resnet34`, `resnet50`, `small` (three convolutions, for CPUs), or the name of a timm model."""
    stem: Literal["imagenet", "small"] = "imagenet"
    """A ResNet's first layers. `small` is a 3x3 convolution without pooling, which keeps more of a small image."""


def build_teacher(settings: TeacherSettings, channels: int, size: int) -> Encoder:
    if settings.arch == "small":
        teacher = small_network(channels, width=16, features=128)
    elif settings.arch in RESNETS:
        teacher = _resnet(settings)
    else:
        teacher = _timm(settings.arch, size)
    return require_fit(teacher, channels, size, f"teacher.arch={settings.arch}")


def _resnet(settings: TeacherSettings) -> Encoder:
    from torchvision.models import get_model

    network = get_model(settings.arch)
    width, network.fc = network.fc.in_features, nn.Identity()
    if settings.stem == "small":
        network.conv1, network.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    return Encoder(network, width)


def _timm(name: str, size: int) -> Encoder:
    import timm

    # This also keeps out timm's `hf-hub:` and `local-dir:` names, which a model folder must not be able to follow.
    if ":" in name or not timm.is_model(name):
        hint = nearest(name, ["small", *timm.list_models()])
        raise BadInput(f"teacher.arch={name} is not small, {', '.join(RESNETS)} or a timm model.{hint}")
    try:
        network = timm.create_model(name, num_classes=0, img_size=size)
    except TypeError:  # Only networks with position embeddings take a size.
        network = timm.create_model(name, num_classes=0)
    return Encoder(network, getattr(network, "head_hidden_size", None) or network.num_features)
