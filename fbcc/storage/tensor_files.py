"""Reading a user's safetensors or PyTorch file, without running any code that it holds."""

import argparse
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from fbcc.basics.errors import BadInput
from fbcc.storage.files import errors_as_bad_input


def read_tensor_file(file: Path) -> dict[str, Any]:
    """Return the file's values by dotted name. A lone tensor has the name "", and a tuple's are numbered."""
    with errors_as_bad_input(file, "read"):
        if file.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(file)
        try:
            with torch.serialization.safe_globals([argparse.Namespace]):  # Trainers store their options so.
                content = torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:  # Its message would advise running the file.
            raise BadInput(
                f"{file} is not a PyTorch file of plain tensors, and other Python objects could run code. "
                "Where it was made, save only the tensors, as with safetensors.torch.save_file"
            ) from None
    return _flatten(dict(enumerate(content)) if isinstance(content, list | tuple) else content)


def _flatten(content: Any, name: str = "") -> dict[str, Any]:
    if not isinstance(content, Mapping):
        return {name: content}
    parts = (_flatten(value, f"{name}.{key}" if name else str(key)) for key, value in content.items())
    return {key: value for part in parts for key, value in part.items()}
