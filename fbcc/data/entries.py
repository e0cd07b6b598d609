"""A user's images or embeddings as inputs. An entry is one of them: a path, an array or a PIL image."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fbcc.basics.errors import BadInput
from fbcc.data import embeddings
from fbcc.data.inputs import InputShape, RowShape, chunk_length
from fbcc.images import reading, s3
from fbcc.images.finding import find_images

Images = str | os.PathLike[str] | Image.Image | np.ndarray | Iterable[Any]


def listed(images: Images) -> Any:
    """A list or array of entries. A folder gives its files, and an .npy file its embeddings."""
    if isinstance(images, str | os.PathLike) and embeddings.is_file(images):
        return embeddings.rows_of(Path(images).expanduser())
    if isinstance(images, str | os.PathLike):
        return find_images(s3.path(images))
    if isinstance(images, Image.Image):
        return [images]
    if hasattr(images, "to_numpy"):  # A table of one column of images, or of embeddings in rows.
        table = images.to_numpy()
        images = table[:, 0] if table.shape[1:] == (1,) else table
    if isinstance(images, np.ndarray) and images.ndim > 1 and images.size and images.dtype.kind == "f":
        return images
    if not isinstance(images, Iterable) or not (entries := list(images)):
        raise BadInput("expected at least one image, as a path, an array or a PIL image")
    return [s3.path(entry) if isinstance(entry, str | os.PathLike) else entry for entry in entries]


def listed_together(sources: Sequence[Path]) -> Any:
    """`listed` for a command line, where a shell turns one pattern into many words."""
    return listed(sources[0]) if len(sources) == 1 else find_images(*sources)


def read_one(entry: Any, shape: InputShape) -> np.ndarray:
    """The input of one entry, or of an image file's content as BytesIO."""
    if isinstance(shape, RowShape):
        return embeddings.all_rows([entry], shape.width)[0]
    return reading.one_image(entry, shape)


def read_batches(entries: Any, shape: InputShape, *, skip_damaged: bool) -> Iterator[tuple[list[int], np.ndarray]]:
    """The readable entries' indices and inputs, a few at a time."""
    if isinstance(shape, RowShape):
        numbered: Iterator[tuple[int, np.ndarray]] = enumerate(embeddings.each_row(entries, shape.width))
    else:
        numbered = reading.each_image(entries, shape, skip_damaged=skip_damaged)
    while batch := dict(itertools.islice(numbered, chunk_length(shape.dimensions))):
        yield list(batch), np.stack(list(batch.values()))


def read_all(entries: Any, shape: InputShape, *, skip_damaged: bool) -> tuple[list[int], np.ndarray]:
    """The readable entries' indices and inputs. Those of files are mapped from disk."""
    if isinstance(shape, RowShape):
        return list(range(len(entries))), embeddings.all_rows(entries, shape.width)
    return reading.all_images(entries, shape, cache=None, skip_damaged=skip_damaged)
