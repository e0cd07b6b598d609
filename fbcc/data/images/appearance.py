"""Making an image look as a viewer would show it: upright, in 8 bits, and in sRGB.

A function that takes `remarks` adds to them whatever the user should hear of.
"""

import io
from contextlib import suppress
from functools import lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageCms

from fbcc.data.images.shape import Colours

TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
FIRST_ONLY = "read for only the first of their pages or frames"
STRETCHED = "brightened to fill the range from black to white, each by itself. data.colours=raw turns that off"


def as_shown(image: Image.Image, colours: Colours, remarks: list[str]) -> Image.Image:
    image.load()
    turn, profile = None, image.info.get("icc_profile")
    with suppress(Exception):  # Not `exif_transpose`, which also rewrites the other tags and fails on an odd one.
        turn = TURNS.get(int(image.getexif().get(ExifTags.Base.Orientation, 1)))
    if image.mode.startswith("I") or image.mode == "F":
        values = np.asarray(image)
        image = Image.fromarray(to_bytes(values, colours, remarks, 16 if values.dtype.kind != "f" else None))
    if profile and colours == "corrected":
        image = _in_srgb(image, profile, remarks)
    return image if turn is None else image.transpose(turn)


def to_bytes(values: np.ndarray, colours: Colours, remarks: list[str], bits: int | None) -> np.ndarray:
    """`bits` is what whole numbers are declared to have. Cameras often fill only 10 to 14 of 16."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    declared = black, white = 0.0, 2.0**bits - 1 if bits else 1.0
    if colours == "corrected" and low < high:
        if bits and low >= 0:
            white = next(2.0**used - 1 for used in range(8, 66, 2) if high < 2**used)
        elif low < -0.05 or high > 1.05:  # Resampling overshoots a little.
            black, white = low, high
    if (black, white) != declared:
        remarks.append(STRETCHED)
    levels = (values.astype(np.float32) - black) * (255 / (white - black))
    return np.nan_to_num(levels).clip(0, 255).round().astype(np.uint8)


def _in_srgb(image: Image.Image, profile: bytes, remarks: list[str]) -> Image.Image:
    mode = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    try:
        transform = _transform(profile, mode)
    except (OSError, TypeError, ImageCms.PyCMSError):
        remarks.append("read without their colour profile, which is damaged or does not suit them")
        return image
    clear = image.convert("RGBA") if image.has_transparency_data else None
    converted = transform.apply((clear or image).convert(mode))
    if clear:
        converted.putalpha(clear.getchannel("A"))
    return converted


@lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform:
    return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
