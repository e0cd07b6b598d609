"""Embeddings in place of images."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fbcc.basics.errors import BadInput

ROWS_AT_ONCE = 8192


def is_file(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".npy"


def load(path: Path) -> Any:
    try:
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise BadInput(f"cannot read embeddings from {path}: {error}") from error


def rows_of(path: Path) -> np.ndarray:
    """The rows of an .npy file, checked but left in the file."""
    rows = as_table(load(path), path)
    for start in range(0, len(rows), ROWS_AT_ONCE):
        checked(rows[start : start + ROWS_AT_ONCE], path, start)
    return rows


def as_table(array: Any, source: object) -> np.ndarray:
    if not (isinstance(array, np.ndarray) and array.ndim == 2 and array.size and array.dtype.kind in "fiu"):
        raise BadInput(
            f"{source} must hold numbers in the shape (images, width), not {getattr(array, 'shape', 'that')}"
        )
    return np.asarray(array)


def checked(array: Any, source: object, first_row: int = 0) -> np.ndarray:
    """(N, D) unit vectors in float32."""
    array = as_table(array, source)
    if len(faulty := np.flatnonzero(~np.isfinite(array).all(axis=1) | ~array.any(axis=1))):
        raise BadInput(f"row {first_row + faulty[0]} of {source} is not finite, or is all zeros")
    return (array / np.linalg.norm(array.astype(np.float64), axis=1, keepdims=True)).astype(np.float32)


def each_row(entries: Any, width: int) -> Iterator[np.ndarray]:
    for block in _blocks(entries, width):
        yield from block


def _blocks(entries: Any, width: int) -> Iterator[np.ndarray]:
    for start in range(0, len(entries), ROWS_AT_ONCE):
        rows = entries[start : start + ROWS_AT_ONCE]
        if any(np.shape(row) != (width,) for row in (rows[:1] if isinstance(rows, np.ndarray) else rows)):
            raise BadInput(
                f"this model takes embeddings that are {width} wide, as an .npy file or an (N, {width}) array"
            )
        yield checked(np.asarray(rows), "the embeddings", start)


def all_rows(entries: Any, width: int) -> np.ndarray:
    """A float32 array, which may be a mapped file of gigabytes, is checked but not copied. The method normalises it."""
    if not (isinstance(entries, np.ndarray) and entries.dtype == np.float32 and len(entries) > ROWS_AT_ONCE):
        return np.concatenate(list(_blocks(entries, width)))
    for _ in _blocks(entries, width):
        pass
    return entries
