"""Reading a user's images or embeddings as inputs. An entry is one of them: a path, an array or a PIL image."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from fbcc.basics.errors import BadInput
from fbcc.data import embeddings
from fbcc.data.files import is_data_file, read_data_file
from fbcc.data.images import reading, s3
from fbcc.data.images.finding import find_images
from fbcc.data.inputs import CPU, InputShape, RowShape, choose_chunk_size

Images = str | os.PathLike[str] | Image.Image | np.ndarray | Iterable[Any]
CHANNEL_COUNTS = (1, 3, 4)


def list_entries(images: Images) -> Any:
    """Return a list or array of entries. A folder gives its files, and a data file its embeddings or images."""
    if isinstance(images, str | os.PathLike):
        if is_data_file(images):
            inputs = read_data_file(Path(images).expanduser()).inputs
            is_images = isinstance(inputs, list) or np.ndim(inputs) > 2
            return inputs if is_images else embeddings.require_matrix(inputs, images)
        return find_images(s3.parse_path(images))
    if isinstance(images, Image.Image):
        return [images]
    if hasattr(images, "to_numpy"):  # A table of one column of images, or of embeddings in rows.
        table = images.to_numpy()
        images = table[:, 0] if table.shape[1:] == (1,) else table
    if isinstance(images, np.ndarray) and images.ndim > 1 and images.size and images.dtype.kind == "f":
        return ensure_batch(images)
    entries = list(images) if isinstance(images, Iterable) else []
    if not entries:
        raise BadInput("expected at least one image, as a path, an array or a PIL image")
    return ensure_batch([s3.parse_path(entry) if isinstance(entry, str | os.PathLike) else entry for entry in entries])


def ensure_batch(entries: Any) -> Any:
    """Return `entries`, as a batch of one image if they are really the lines of a (height, width, channels) array."""
    if not len(entries) or isinstance(entries[0], Image.Image):
        return entries
    with suppress(ValueError):  # Lines of unequal lengths are refused when they are read.
        line_shape = np.shape(entries[0])
        if len(line_shape) == 2 and line_shape[1] in CHANNEL_COUNTS and line_shape[0] > max(CHANNEL_COUNTS):
            return [np.asarray(entries)]
    return entries


def list_entries_in_sources(sources: Sequence[Path]) -> Any:
    """Return the entries that a command line names, where a shell turns one pattern into many words."""
    return list_entries(sources[0]) if len(sources) == 1 else find_images(*sources)


def read_entry(entry: Any, shape: InputShape) -> np.ndarray:
    """Return the input of one entry, or of an image file's content as BytesIO."""
    if isinstance(shape, RowShape):
        if not embeddings.are_valid([entry], shape.width).all():
            raise BadInput("the embedding is not finite, or is all zeros")
        return embeddings.normalise(np.asarray([entry]), shape.offset)[0]
    return reading.read_image(entry, shape)


def read_batches(
    entries: Any, shape: InputShape, device: torch.device = CPU, *, skip_damaged: bool
) -> Iterator[tuple[list[int], np.ndarray]]:
    """Yield the readable entries' indices and inputs, as many at a time as suit the device."""
    if isinstance(shape, RowShape):
        indexed_inputs = embeddings.iter_rows(entries, shape, skip_damaged=skip_damaged)
    else:
        indexed_inputs = reading.iter_images(entries, shape, skip_damaged=skip_damaged)
    while batch := dict(itertools.islice(indexed_inputs, choose_chunk_size(shape.dimensions, device))):
        yield list(batch), np.stack(list(batch.values()))


def read_entries(entries: Any, shape: InputShape, *, skip_damaged: bool) -> tuple[list[int], np.ndarray]:
    """Return the readable entries' indices and inputs. Those of files are mapped from disk."""
    if isinstance(shape, RowShape):
        return embeddings.read_rows(entries, shape, skip_damaged=skip_damaged)
    return reading.read_images(entries, shape, cache=None, skip_damaged=skip_damaged)
