"""TIFF files as cameras, scanners and microscopes write them. Pillow reads only some, and drops bits from others."""

import logging
from typing import IO, Any

import numpy as np
import tifffile
from PIL import ExifTags, Image
from tifffile import PHOTOMETRIC, SAMPLEFORMAT

from fbcc.basics.errors import BadInput
from fbcc.data.images.appearance import FIRST_ONLY, to_bytes
from fbcc.data.images.shape import Colours

COLOUR_BANDS = {PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.MINISWHITE: 1, PHOTOMETRIC.RGB: 3}

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # What matters is reported with the file's name.


def read(
    file: IO[bytes], by_pillow: Image.Image | None, colours: Colours, remarks: list[str], most_pixels: int
) -> Image.Image | None:
    """None if it is no TIFF. What Pillow made of it is kept where that is right."""
    file.seek(0)
    try:
        tiff = tifffile.TiffFile(file)
    except tifffile.TiffFileError:
        return by_pillow
    page: Any = tiff.pages.first
    if tiff.series[0].size > page.size or (len(tiff.series) > 1 and not tiff.series[1].keyframe.is_reduced):
        remarks.append(FIRST_ONLY)

    bands, has_alpha = COLOUR_BANDS.get(page.photometric), page.extrasamples[:1] in ((1,), (2,))
    if bands and page.samplesperpixel > bands + (has_alpha or bands == 3):
        raise BadInput(
            f"it has {page.samplesperpixel} bands, which are neither grey nor RGB. Save three of them as RGB"
        )
    is_plain = page.bitspersample in (1, 2, 4, 8) and page.sampleformat == SAMPLEFORMAT.UINT
    if by_pillow and (not bands or colours == "raw" or (is_plain and page.planarconfig == 1)):
        return by_pillow
    if not bands or page.dtype is None or page.dtype.kind == "c":
        kind = getattr(page.photometric, "name", "of an unknown kind")
        raise BadInput(f"its pixels are {kind} in {page.dtype}, and cannot be shown")
    if page.size > most_pixels * page.samplesperpixel:
        raise Image.DecompressionBombError

    values = np.moveaxis(page.asarray(squeeze=False)[:, 0], 0, -1).reshape(page.imagelength, page.imagewidth, -1)
    bits = None if values.dtype.kind == "f" else page.bitspersample
    pixels = to_bytes(values[:, :, :bands], "raw" if is_plain else colours, remarks, bits)
    pixels = 255 - pixels if page.photometric == PHOTOMETRIC.MINISWHITE else pixels
    pixels = np.dstack([pixels, to_bytes(values[:, :, bands], "raw", remarks, bits)]) if has_alpha else pixels
    image = Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)
    image.info["icc_profile"] = page.iccprofile
    image.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
    return image
