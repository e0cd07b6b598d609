"""TIFF files as cameras, scanners and microscopes write them. Pillow reads only some, and drops bits from others."""

import logging
from typing import IO, Any

import numpy as np
import tifffile
from PIL import ExifTags, Image
from tifffile import PHOTOMETRIC, SAMPLEFORMAT

from fbcc.basics.errors import BadInput
from fbcc.data.images.appearance import FIRST_FRAME_REMARK, to_uint8
from fbcc.data.images.shape import Colours

COLOUR_BANDS = {PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.MINISWHITE: 1, PHOTOMETRIC.RGB: 3}

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # What matters is reported with the file's name.


def read_tiff(
    file: IO[bytes], pillow_image: Image.Image | None, colours: Colours, remarks: list[str], max_pixels: int
) -> Image.Image | None:
    """Read a TIFF's first page. Return `pillow_image` instead if the file is no TIFF, or Pillow reads it correctly."""
    file.seek(0)
    try:
        tiff = tifffile.TiffFile(file)
    except tifffile.TiffFileError:
        return pillow_image
    page: Any = tiff.pages.first
    if tiff.series[0].size > page.size or (len(tiff.series) > 1 and not tiff.series[1].keyframe.is_reduced):
        remarks.append(FIRST_FRAME_REMARK)

    bands = COLOUR_BANDS.get(page.photometric)
    has_alpha = page.extrasamples[:1] in ((1,), (2,))
    if bands and page.samplesperpixel > bands + (has_alpha or bands == 3):
        raise BadInput(
            f"it has {page.samplesperpixel} bands, which are neither grey nor RGB. Save three of them as RGB"
        )
    fits_in_a_byte = page.bitspersample in (1, 2, 4, 8) and page.sampleformat == SAMPLEFORMAT.UINT
    if pillow_image and (not bands or colours == "raw" or (fits_in_a_byte and page.planarconfig == 1)):
        return pillow_image
    if not bands or page.dtype is None or page.dtype.kind == "c":
        photometric = getattr(page.photometric, "name", "of an unknown kind")
        raise BadInput(f"its pixels are {photometric} in {page.dtype}, and cannot be shown")
    if page.size > max_pixels * page.samplesperpixel:
        raise Image.DecompressionBombError

    values = np.moveaxis(page.asarray(squeeze=False)[:, 0], 0, -1).reshape(page.imagelength, page.imagewidth, -1)
    bits = None if values.dtype.kind == "f" else page.bitspersample
    pixels = to_uint8(values[:, :, :bands], "raw" if fits_in_a_byte else colours, remarks, bits)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        pixels = 255 - pixels
    if has_alpha:
        pixels = np.dstack([pixels, to_uint8(values[:, :, bands], "raw", remarks, bits)])
    image = Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)
    image.info["icc_profile"] = page.iccprofile
    image.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
    return image
