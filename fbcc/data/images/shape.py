"""The square of pixels that a network takes, and how an image of any size and kind becomes it."""

from typing import Literal, NamedTuple

import numpy as np
from PIL import Image, ImageOps

Fit = Literal["crop", "pad"]
Background = Literal["white", "grey", "black"]
Colours = Literal["corrected", "raw"]
BACKGROUND_LEVELS = {"white": 255, "grey": 128, "black": 0}


class Framing(NamedTuple):
    """The settings `data.fit`, `data.background` and `data.colours`. A model keeps those that it began with."""

    fit: Fit = "crop"
    background: Background = "white"
    colours: Colours = "corrected"


class Shape(NamedTuple):
    """The square of pixels that a network takes, and how images are fitted into it."""

    channels: int
    size: int
    framing: Framing = Framing()

    @property
    def dimensions(self) -> tuple[int, ...]:
        """The shape of one image's array."""
        return self.channels, self.size, self.size


def to_square(image: Image.Image, shape: Shape) -> np.ndarray:
    """Crop or pad an upright image of 8 bits into a uint8 array (channels, size, size)."""
    size = shape.size
    background = (BACKGROUND_LEVELS[shape.framing.background],) * 3
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, background), image.convert("RGBA"))
    image = image.convert("L" if shape.channels == 1 else "RGB")
    if shape.framing.fit == "pad":
        width, height = (max(1, round(side * size / max(image.size))) for side in image.size)
        resized = image.resize((width, height), Image.Resampling.BICUBIC)
        image = Image.new(image.mode, (size, size), background[: shape.channels])
        image.paste(resized, ((size - width) // 2, (size - height) // 2))
    elif image.size != (size, size):
        image = ImageOps.fit(image, (size, size), Image.Resampling.BICUBIC)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
