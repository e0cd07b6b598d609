"""Images that arrive over a network. Text is never taken for a path: a request must not read the server's files."""

import base64
import binascii
import io
from typing import Any

import numpy as np

from fbcc.basics.errors import BadInput
from fbcc.data.decoding import decode
from fbcc.data.inputs import each_image
from fbcc.data.shape import Shape


def pixels(entry: Any, shape: Shape) -> np.ndarray:
    """From an array, or from an image file's content as bytes or base64."""
    if shape.embedded or not isinstance(entry, str | bytes):
        try:
            ((_, image),) = each_image([entry], shape, skip_damaged=False)
        except ValueError as error:  # Rows of unequal lengths, too.
            raise BadInput(str(error)) from error
        return image
    try:
        found = decode(io.BytesIO(base64.b64decode(entry) if isinstance(entry, str) else entry), shape)
    except (binascii.Error, ValueError) as error:
        raise BadInput(f"text must be an image file in base64: {error}") from error
    if found.pixels is None:
        raise BadInput(found.remarks[0])
    return found.pixels
