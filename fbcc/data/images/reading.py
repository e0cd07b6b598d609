"""Reading images as a caller hands them over: as paths, arrays or PIL images."""

import io
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fbcc.basics.errors import BadInput
from fbcc.data.images.cache import decode_to_disk
from fbcc.data.images.decoding import convert_pil_image, decode, decode_all
from fbcc.data.images.reading_report import ReadingReport
from fbcc.data.images.shape import Shape

log = logging.getLogger(__name__)


def iter_images(entries: list[Any], shape: Shape, *, skip_damaged: bool) -> Iterator[tuple[int, np.ndarray]]:
    """Yield (index, pixels) for each readable entry, holding few at a time. Damaged files are reported at the end."""
    decoded_files = decode_all([entry for entry in entries if isinstance(entry, Path)], shape)
    report = ReadingReport()
    _warn_if_dark(entries)
    for index, entry in enumerate(entries):
        if isinstance(entry, Path):
            pixels, remarks = next(decoded_files)
        else:
            pixels, remarks = convert_pil_image(to_pil_image(entry), shape, remarks=[])
        report.add(entry if isinstance(entry, Path) else f"image {index}", pixels is not None, remarks)
        # After a refusal is certain, only the list of files still matters.
        if pixels is not None and (skip_damaged or not report.damaged):
            yield index, pixels
    report.warn_or_raise(skip_damaged)


def read_image(entry: Any, shape: Shape) -> np.ndarray:
    """Return the pixels of one entry, or of a file's content as BytesIO."""
    if not isinstance(entry, Path | io.BytesIO):
        ((_, pixels),) = iter_images([entry], shape, skip_damaged=False)
        return pixels
    image = decode(entry, shape)
    if image.pixels is None:
        raise BadInput(f"{entry}: {image.remarks[0]}" if isinstance(entry, Path) else image.remarks[0])
    return image.pixels


def read_images(
    entries: list[Any], shape: Shape, cache: Path | None, *, skip_damaged: bool = False
) -> tuple[list[int], np.ndarray]:
    """Return the readable entries' indices and pixels, which are mapped from disk if they come from files."""
    if all(isinstance(entry, Path) for entry in entries):
        pixels, readable = decode_to_disk(entries, shape, cache, skip_damaged)
        return np.flatnonzero(readable).tolist(), pixels
    pixels_by_index = dict(iter_images(entries, shape, skip_damaged=skip_damaged))
    return list(pixels_by_index), np.stack(list(pixels_by_index.values()))


def to_pil_image(entry: Any) -> Image.Image:
    if isinstance(entry, Image.Image):
        return entry
    array = np.asarray(entry)
    if array.ndim == 1:
        raise BadInput(
            "this model takes images, and these are embeddings. A model of those has the preset `embeddings`"
        )
    if array.ndim == 3 and array.shape[2] not in (1, 3, 4) and array.shape[0] in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        raise BadInput(f"each image must be (height, width) or have 1, 3 or 4 channels, not the shape {array.shape}")
    white = 1
    if array.dtype.kind in "iu":
        white = 65535 if array.dtype == np.uint16 else 255
    if array.dtype.kind not in "iufb" or not 0 <= array.min() <= array.max() <= white:
        raise BadInput(f"pixels must be integers from 0 to 255 or floats from 0 to 1; scale this {array.dtype} array")
    return Image.fromarray((array * (255 / white)).round().astype(np.uint8))


def _warn_if_dark(entries: list[Any]) -> None:
    """Warn of integer pixels that are nearly black. Those of scikit-learn's digits, for example, reach only 16."""
    arrays = [np.asarray(entry) for entry in entries[:100] if not isinstance(entry, Path | Image.Image)]
    brightest = max((array.max() for array in arrays if array.size and array.dtype.kind in "iu"), default=0)
    if 0 < brightest < 32:
        log.warning(
            "whole-number pixels go from 0 to 255, and these reach only %d, which is nearly black. Scale them up",
            brightest,
        )
