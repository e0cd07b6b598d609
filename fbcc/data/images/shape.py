"""The square of pixels that a network takes, and how an image of any size and kind becomes it."""

from typing import Literal, NamedTuple

import numpy as np
from PIL import Image, ImageOps

Fit = Literal["crop", "pad"]
Background = Literal["white", "grey", "black"]
Colours = Literal["corrected", "raw"]
LEVELS = {"white": 255, "grey": 128, "black": 0}


class Framing(NamedTuple):
    """The `data.*` settings of these names. A model keeps those that it began with."""

    fit: Fit = "crop"
    background: Background = "white"
    colours: Colours = "corrected"


class Shape(NamedTuple):
    channels: int
    size: int
    framing: Framing = Framing()

    @property
    def dimensions(self) -> tuple[int, ...]:
        """Of one image."""
        return self.channels, self.size, self.size


def squared(image: Image.Image, shape: Shape) -> np.ndarray:
    """uint8 (channels, size, size), from an upright image of 8 bits."""
    size, behind = shape.size, (LEVELS[shape.framing.background],) * 3
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, behind), image.convert("RGBA"))
    image = image.convert("L" if shape.channels == 1 else "RGB")
    if shape.framing.fit == "pad":
        width, height = (max(1, round(side * size / max(image.size))) for side in image.size)
        whole = image.resize((width, height), Image.Resampling.BICUBIC)
        image = Image.new(image.mode, (size, size), behind[: shape.channels])
        image.paste(whole, ((size - width) // 2, (size - height) // 2))
    elif image.size != (size, size):
        image = ImageOps.fit(image, (size, size), Image.Resampling.BICUBIC)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
