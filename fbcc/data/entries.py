"""Images as a caller hands them over: by a path, or as a sequence of paths, arrays or PIL images."""

import io
import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fbcc.basics.errors import BadInput
from fbcc.data import embeddings
from fbcc.images import s3
from fbcc.images.cache import decoded
from fbcc.images.decoding import decode, decode_all, from_memory
from fbcc.images.finding import find_images
from fbcc.images.remarks import Findings
from fbcc.images.shape import Shape

log = logging.getLogger(__name__)

Images = str | os.PathLike[str] | Image.Image | np.ndarray | Iterable[Any]


def listed(images: Images) -> Any:
    """A list or array with one entry for each image. A folder gives its files, and an .npy file its embeddings."""
    if isinstance(images, str | os.PathLike) and embeddings.is_file(images):
        return embeddings.rows_of(Path(images).expanduser())
    if isinstance(images, str | os.PathLike):
        return find_images(s3.path(images))
    if isinstance(images, Image.Image):
        return [images]
    if hasattr(images, "to_numpy"):  # A table of one column of images, or of embeddings in rows.
        images = table[:, 0] if (table := images.to_numpy()).shape[1:] == (1,) else table
    if isinstance(images, np.ndarray) and images.ndim > 1 and images.size and images.dtype.kind == "f":
        return images
    if not isinstance(images, Iterable) or not (entries := list(images)):
        raise BadInput("expected at least one image, as a path, an array or a PIL image")
    return [s3.path(entry) if isinstance(entry, str | os.PathLike) else entry for entry in entries]


def listed_together(sources: Sequence[Path]) -> Any:
    """For a command line, where a shell turns one pattern into many words."""
    return listed(sources[0]) if len(sources) == 1 else find_images(*sources)


def each_image(entries: list[Any], shape: Shape, skip_damaged: bool) -> Iterator[tuple[int, np.ndarray]]:
    """(index, pixels) for every readable entry, holding few at a time. Damaged files are reported at the end."""
    if shape.embedded:
        yield from enumerate(itertools.chain.from_iterable(embeddings.as_pixels(entries, shape.channels)))
        return
    from_files = decode_all([entry for entry in entries if isinstance(entry, Path)], shape)
    findings = Findings()
    _warn_if_dark(entries)
    for index, entry in enumerate(entries):
        pixels, remarks = next(from_files) if isinstance(entry, Path) else from_memory(as_pil(entry), shape)
        findings.add(entry if isinstance(entry, Path) else f"image {index}", pixels is not None, remarks)
        # After a refusal is certain, only the list of files still matters.
        if pixels is not None and (skip_damaged or not findings.damaged):
            yield index, pixels
    findings.report(skip_damaged)


def one_image(entry: Any, shape: Shape) -> np.ndarray:
    """The pixels of one entry, or of a file's content as BytesIO."""
    if not isinstance(entry, Path | io.BytesIO):
        ((_, pixels),) = each_image([entry], shape, skip_damaged=False)
        return pixels
    if (found := decode(entry, shape)).pixels is None:
        raise BadInput(f"{entry}: {found.remarks[0]}" if isinstance(entry, Path) else found.remarks[0])
    return found.pixels


def all_images(
    entries: list[Any], shape: Shape, cache: Path | None, skip_damaged: bool
) -> tuple[np.ndarray, list[int]]:
    """The readable entries' pixels, mapped from disk if they are files, and their indices."""
    if shape.embedded:
        return embeddings.all_as_pixels(entries, shape.channels), list(range(len(entries)))
    if all(isinstance(entry, Path) for entry in entries):
        pixels, readable = decoded(entries, shape, cache, skip_damaged)
        return pixels, np.flatnonzero(readable).tolist()
    found = dict(each_image(entries, shape, skip_damaged))
    return np.stack(list(found.values())), list(found)


def as_pil(entry: Any) -> Image.Image:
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
    white = 65535 if array.dtype == np.uint16 else 255 if array.dtype.kind in "iu" else 1
    if array.dtype.kind not in "iufb" or not 0 <= array.min() <= array.max() <= white:
        raise BadInput(f"pixels must be integers from 0 to 255 or floats from 0 to 1; scale this {array.dtype} array")
    return Image.fromarray((array * (255 / white)).round().astype(np.uint8))


def _warn_if_dark(entries: list[Any]) -> None:
    """Some data sets, such as scikit-learn's digits, count only to 16."""
    arrays = [np.asarray(entry) for entry in entries[:100] if not isinstance(entry, Path | Image.Image)]
    if 0 < (brightest := max((each.max() for each in arrays if each.size and each.dtype.kind in "iu"), default=0)) < 32:
        log.warning(
            "whole-number pixels go from 0 to 255, and these reach only %d, which is nearly black. Scale them up",
            brightest,
        )
