"""Making an image look as a viewer would show it: upright, in 8 bits, and in sRGB.

A function that takes `remarks` appends to that list whatever the user should be warned of.
"""

import io
from contextlib import suppress
from functools import lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageCms

from fbcc.data.images.shape import Colours

TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
FIRST_FRAME_REMARK = "read for only the first of their pages or frames"
BRIGHTENED_REMARK = "brightened to fill the range from black to white, each by itself. data.colours=raw turns that off"


def correct_appearance(image: Image.Image, colours: Colours, remarks: list[str]) -> Image.Image:
    """Return the image upright and in 8 bits, and with corrected `colours` also in sRGB."""
    image.load()
    profile = image.info.get("icc_profile")
    transpose = None
    with suppress(Exception):  # Not `exif_transpose`, which also rewrites the other tags and fails on an odd one.
        transpose = TRANSPOSE_BY_ORIENTATION.get(int(image.getexif().get(ExifTags.Base.Orientation, 1)))
    if image.mode.startswith("I") or image.mode == "F":
        values = np.asarray(image)
        bits = None if values.dtype.kind == "f" else 16
        image = Image.fromarray(to_uint8(values, colours, remarks, bits))
    if profile and colours == "corrected":
        image = _to_srgb(image, profile, remarks)
    return image if transpose is None else image.transpose(transpose)


def to_uint8(values: np.ndarray, colours: Colours, remarks: list[str], bits: int | None) -> np.ndarray:
    """Scale pixel values to the range from 0 to 255.

    `bits` is the declared depth of integers, and None for floats. Cameras often fill only 10 to 14 bits of 16.
    """
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    declared_range = (0.0, 2.0**bits - 1 if bits else 1.0)
    black, white = declared_range
    if colours == "corrected" and low < high:
        if bits and low >= 0:
            white = next(2.0**used_bits - 1 for used_bits in range(8, 66, 2) if high < 2**used_bits)
        elif low < -0.05 or high > 1.05:  # Resampling overshoots a little.
            black, white = low, high
    if (black, white) != declared_range:
        remarks.append(BRIGHTENED_REMARK)
    levels = (values.astype(np.float32) - black) * (255 / (white - black))
    return np.nan_to_num(levels).clip(0, 255).round().astype(np.uint8)


def _to_srgb(image: Image.Image, profile: bytes, remarks: list[str]) -> Image.Image:
    mode = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    try:
        transform = _build_srgb_transform(profile, mode)
    except (OSError, TypeError, ImageCms.PyCMSError):
        remarks.append("read without their colour profile, which is damaged or does not suit them")
        return image
    rgba = image.convert("RGBA") if image.has_transparency_data else None
    converted = transform.apply((rgba or image).convert(mode))
    if rgba:
        converted.putalpha(rgba.getchannel("A"))
    return converted


@lru_cache(maxsize=16)
def _build_srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform:
    return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
