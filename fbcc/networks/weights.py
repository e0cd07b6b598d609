"""Tensors as they are stored."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor, nn

Tensors = dict[str, Tensor]


def serialise(tensors: Tensors, header: dict[str, Any] | None = None) -> bytes:
    """Return the content of a safetensors file, with `header` as JSON in its metadata."""
    dense = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save(dense, {"fbcc": json.dumps(header)} if header else None)


def read_header(content: bytes) -> dict[str, Any]:
    """Return the header that `serialise` stored. safetensors reads only a local file's, and these may be in S3."""
    length = int.from_bytes(content[:8], "little")
    return json.loads(json.loads(content[8 : 8 + length])["__metadata__"]["fbcc"])


def has_header(file: Path) -> bool:
    """Return whether `serialise` made this file, with a header. Other programs write safetensors too."""
    try:
        with file.open("rb") as content:
            return b'{"__metadata__":{"fbcc":' in content.read(32)
    except OSError:
        return False


def resize_on_load(module: nn.Module, *buffers: str) -> None:
    """Let these buffers take their stored shapes. They grow with the data, so no setting says how large they are."""
    module.register_load_state_dict_pre_hook(partial(_resize, buffers))  # A closure could not be pickled.


def _resize(buffers: tuple[str, ...], module: nn.Module, stored: Tensors, prefix: str, *_: object) -> None:
    for name in buffers:
        if prefix + name in stored and getattr(module, name) is not None:
            setattr(module, name, module.get_buffer(name).new_zeros(stored[prefix + name].shape))
