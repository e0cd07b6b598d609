"""A user's images or embeddings as inputs. An entry is one of them: a path, an array or a PIL image."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fbcc.basics.errors import BadInput
from fbcc.data import embeddings
from fbcc.data.images import reading, s3
from fbcc.data.images.finding import find_images
from fbcc.data.inputs import InputShape, RowShape, chunk_length

Images = str | os.PathLike[str] | Image.Image | np.ndarray | Iterable[Any]
CHANNELS = (1, 3, 4)


def listed(images: Images) -> Any:
    """A list or array of entries. A folder gives its files, and an .npy file its embeddings."""
    if isinstance(images, str | os.PathLike) and embeddings.is_file(images):
        return embeddings.as_table(embeddings.load(Path(images).expanduser()), images)
    if isinstance(images, str | os.PathLike):
        return find_images(s3.path(images))
    if isinstance(images, Image.Image):
        return [images]
    if hasattr(images, "to_numpy"):  # A table of one column of images, or of embeddings in rows.
        table = images.to_numpy()
        images = table[:, 0] if table.shape[1:] == (1,) else table
    if isinstance(images, np.ndarray) and images.ndim > 1 and images.size and images.dtype.kind == "f":
        return as_batch(images)
    if not isinstance(images, Iterable) or not (entries := list(images)):
        raise BadInput("expected at least one image, as a path, an array or a PIL image")
    return as_batch([s3.path(entry) if isinstance(entry, str | os.PathLike) else entry for entry in entries])


def as_batch(entries: Any) -> Any:
    """The same entries, unless they are really the lines of one (height, width, channels) image."""
    if not len(entries) or isinstance(entries[0], Image.Image):
        return entries
    with suppress(ValueError):  # Lines of unequal lengths are refused when they are read.
        line = np.shape(entries[0])
        if len(line) == 2 and line[1] in CHANNELS and line[0] > max(CHANNELS):
            return [np.asarray(entries)]
    return entries


def listed_together(sources: Sequence[Path]) -> Any:
    """`listed` for a command line, where a shell turns one pattern into many words."""
    return listed(sources[0]) if len(sources) == 1 else find_images(*sources)


def read_one(entry: Any, shape: InputShape) -> np.ndarray:
    """The input of one entry, or of an image file's content as BytesIO."""
    if isinstance(shape, RowShape):
        if not embeddings.are_whole([entry], shape.width).all():
            raise BadInput("the embedding is not finite, or is all zeros")
        return embeddings.unit(np.asarray([entry]))[0]
    return reading.one_image(entry, shape)


def read_batches(entries: Any, shape: InputShape, *, skip_damaged: bool) -> Iterator[tuple[list[int], np.ndarray]]:
    """The readable entries' indices and inputs, a few at a time."""
    if isinstance(shape, RowShape):
        numbered = embeddings.each_row(entries, shape.width, skip_damaged=skip_damaged)
    else:
        numbered = reading.each_image(entries, shape, skip_damaged=skip_damaged)
    while batch := dict(itertools.islice(numbered, chunk_length(shape.dimensions))):
        yield list(batch), np.stack(list(batch.values()))


def read_all(entries: Any, shape: InputShape, *, skip_damaged: bool) -> tuple[list[int], np.ndarray]:
    """The readable entries' indices and inputs. Those of files are mapped from disk."""
    if isinstance(shape, RowShape):
        return embeddings.all_rows(entries, shape.width, skip_damaged=skip_damaged)
    return reading.all_images(entries, shape, cache=None, skip_damaged=skip_damaged)
