"""Gaussians on raw pixels, with a covariance for each task. A method that does not beat this has shown nothing."""

from typing import Literal

from torch import Tensor, nn

from fbcc.methods.base import Method, Setup
from fbcc.methods.settings import MethodSettings
from fbcc.networks.encoder import Encoder

LARGEST_SIDE = 32  # Larger images are averaged down, because a covariance grows with the fourth power of the side.


class PixelsSettings(MethodSettings):
    default_assigner = "experts"

    name: Literal["pixels"] = "pixels"


class PixelsCeilingSettings(MethodSettings):
    """The Gaussians of `pixels`, fitted to the true classes. A network that trains may well beat them."""

    supervised = True
    default_assigner = "experts"

    name: Literal["pixels-ceiling"] = "pixels-ceiling"


class Pixels(Method):
    def __init__(self, settings: MethodSettings, setup: Setup):
        super().__init__(settings, setup)
        channels = setup.image_shape.channels
        side = min(setup.image_shape.size, LARGEST_SIDE)
        flat = nn.Sequential(nn.AdaptiveAvgPool2d(side), nn.Flatten())
        self.encoder = Encoder(flat, channels * side**2, channels, stock=False)

    def embed(self, images: Tensor) -> Tensor:
        return self.encoder(images)
