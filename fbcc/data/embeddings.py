"""Embeddings in place of images. A row that is all zeros, or is not finite, is damaged."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fbcc.basics.errors import BadInput
from fbcc.basics.wording import abbreviate_list, format_count
from fbcc.data.inputs import Offset, RowShape

log = logging.getLogger(__name__)

ROWS_PER_BLOCK = 8192
MAX_MEAN_SHARE = 0.75
"""The most of a unit row's squared length that may be common to all rows."""
TINY = 1e-12  # It keeps a row that equals the offset from having no direction.


def require_matrix(array: Any, source: object) -> np.ndarray:
    if not (isinstance(array, np.ndarray) and array.ndim == 2 and array.size and array.dtype.kind in "fiu"):
        shape = getattr(array, "shape", "that")
        raise BadInput(f"{source} must hold numbers in the shape (images, width), not {shape}")
    return np.asarray(array)


def are_valid(entries: Any, width: int) -> np.ndarray:
    """Return a mask of the rows that are not damaged. Raise BadInput for rows of another width."""
    masks = []
    for start in range(0, len(entries), ROWS_PER_BLOCK):
        block = entries[start : start + ROWS_PER_BLOCK]
        rows_to_check = block[:1] if isinstance(block, np.ndarray) else block
        if any(np.shape(row) != (width,) for row in rows_to_check):
            raise BadInput(
                f"this model takes embeddings that are {width} wide, as an .npy file or an (N, {width}) array"
            )
        rows = require_matrix(np.asarray(block), "the embeddings")
        masks.append(np.isfinite(rows).all(axis=1) & rows.any(axis=1))
    return np.concatenate(masks)


def report_damaged(rows: Sequence[object], *, skip: bool, how_to_skip: str = "--skip-damaged") -> None:
    """Raise BadInput if there are any damaged `rows`, or with `skip` only warn of them."""
    listing = abbreviate_list([f"row {row}" for row in rows])
    damaged = f"{format_count(len(rows), 'embedding')} of zeros, or not finite: {listing}"
    if rows and not skip:
        raise BadInput(f"found {damaged}. Add {how_to_skip} to go on")
    if rows:
        log.warning("Skipped %s", damaged)


def normalise(rows: np.ndarray, offset: Offset = None) -> np.ndarray:
    """Return (N, D) rows as unit vectors in float32. With an `offset`, they point from there."""
    unit = (rows / np.linalg.norm(rows.astype(np.float64), axis=1, keepdims=True)).astype(np.float32)
    return normalise(unit - np.array(offset) + TINY) if offset else unit


def find_offset(unit_rows: np.ndarray) -> Offset:
    """Return the rows' mean if it drowns their differences, as a constant column or unsigned bytes make it do."""
    mean = unit_rows.mean(axis=0, dtype=np.float64)
    return tuple(mean.astype(np.float32).tolist()) if MAX_MEAN_SHARE < mean @ mean < 1 - TINY else None


def iter_rows(entries: Any, shape: RowShape, *, skip_damaged: bool) -> Iterator[tuple[int, np.ndarray]]:
    """Yield (index, unit vector) for each valid row, holding few at a time."""
    indices = _find_valid_indices(entries, shape.width, skip_damaged=skip_damaged)
    rows = (row for block in _iter_normalised_blocks(entries, indices, shape.offset) for row in block)
    return zip(indices, rows, strict=True)


def read_rows(entries: Any, shape: RowShape, *, skip_damaged: bool = False) -> tuple[list[int], np.ndarray]:
    """Return the valid rows' indices, and those rows.

    A float32 array, which may be a mapped file of gigabytes, is checked but not copied. The method normalises it.
    """
    indices = _find_valid_indices(entries, shape.width, skip_damaged=skip_damaged)
    is_float32_array = isinstance(entries, np.ndarray) and entries.dtype == np.float32
    if is_float32_array and not shape.offset and len(entries) == len(indices) > ROWS_PER_BLOCK:
        return indices, entries
    return indices, np.concatenate(
        [np.zeros((0, shape.width), np.float32), *_iter_normalised_blocks(entries, indices, shape.offset)]
    )


def _find_valid_indices(entries: Any, width: int, *, skip_damaged: bool) -> list[int]:
    is_valid = are_valid(entries, width)
    report_damaged(np.flatnonzero(~is_valid).tolist(), skip=skip_damaged)
    return np.flatnonzero(is_valid).tolist()


def _iter_normalised_blocks(entries: Any, indices: list[int], offset: Offset) -> Iterator[np.ndarray]:
    for start in range(0, len(indices), ROWS_PER_BLOCK):
        yield normalise(np.asarray([entries[index] for index in indices[start : start + ROWS_PER_BLOCK]]), offset)
