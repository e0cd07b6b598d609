"""Embeddings in place of images."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from fbcc.basics.errors import BadInput


def is_file(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".npy"


def load(path: Path) -> Any:
    try:
        return np.load(path, allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise BadInput(f"cannot read embeddings from {path}: {error}") from error


def checked(array: Any, source: object) -> np.ndarray:
    """(N, D) in float32."""
    if not (isinstance(array, np.ndarray) and array.ndim == 2 and array.size and array.dtype.kind in "fiu"):
        raise BadInput(
            f"{source} must hold numbers in the shape (images, width), not {getattr(array, 'shape', 'that')}"
        )
    if len(faulty := np.flatnonzero(~np.isfinite(array).all(axis=1) | ~array.any(axis=1))):
        raise BadInput(f"row {faulty[0]} of {source} is not finite, or is all zeros")
    return (array / np.linalg.norm(array.astype(np.float64), axis=1, keepdims=True)).astype(np.float32)


def as_pixel(entry: Any, width: int) -> np.ndarray:
    if np.shape(entry) != (width,):
        raise BadInput(f"this model takes embeddings that are {width} wide, as an .npy file or an (N, {width}) array")
    return checked(np.asarray(entry)[None], "the embeddings")[0, :, None, None]
