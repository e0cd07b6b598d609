"""Inputs that arrive in a request. Text is never taken for a path: a request must not read the server's files."""

import base64
import io
from typing import Any

import numpy as np

from fbcc.basics.errors import BadInput
from fbcc.data.entries import read_entry
from fbcc.data.images.shape import Shape
from fbcc.data.inputs import InputShape


def read_request_input(entry: Any, shape: InputShape) -> np.ndarray:
    """Return the input for an array, or for an image file's content as bytes or base64."""
    if isinstance(entry, str | bytes) and isinstance(shape, Shape):
        try:
            entry = io.BytesIO(base64.b64decode(entry) if isinstance(entry, str) else entry)
        except ValueError as error:
            raise BadInput(f"text must be an image file in base64: {error}") from error
    try:
        return read_entry(entry, shape)
    except ValueError as error:  # Rows of unequal lengths, too.
        raise BadInput(str(error)) from error
