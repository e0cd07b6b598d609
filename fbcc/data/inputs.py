"""What a method takes: pixels or rows.

Pixels are stored as uint8 (N, channels, size, size), and reach a network as floats in [0, 1]. Rows are float32
(N, width) features, from a backbone or from the user, and reach it as they are.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fbcc.data.images.shape import Shape

CPU = torch.device("cpu")
PIXELS_PER_CHUNK = 64 * 32 * 32
GPU_FACTOR = 8
"""How many times larger a chunk is on a GPU, which a chunk that suits a CPU's cache would leave idle."""


Offset = tuple[float, ...] | None


class RowShape(NamedTuple):
    width: int
    offset: Offset = None
    """What is taken off each of a user's rows as it is read, if they all lie far from the origin."""

    @property
    def dimensions(self) -> tuple[int, ...]:
        """The shape of one row."""
        return (self.width,)


InputShape = Shape | RowShape


def are_rows(inputs: np.ndarray) -> bool:
    return inputs.ndim == 2


def scale_inputs(stored: Tensor) -> Tensor:
    """Return stored inputs as a network takes them."""
    return stored / 255 if stored.dtype == torch.uint8 else stored


def choose_chunk_size(dimensions: Sequence[int], device: torch.device = CPU) -> int:
    """Return how many inputs of these dimensions go through a network on that device at once, outside training."""
    cpu_size = min(128, max(16, PIXELS_PER_CHUNK // math.prod(dimensions[1:])))
    return cpu_size * GPU_FACTOR if device.type == "cuda" else cpu_size


def iter_chunks(inputs: np.ndarray, device: torch.device) -> Iterator[Tensor]:
    """Yield every input once, in order and scaled, in chunks of bounded size."""
    size = choose_chunk_size(inputs.shape[1:], device)
    for start in range(0, len(inputs), size):
        yield scale_inputs(torch.tensor(inputs[start : start + size], device=device))


def apply_in_chunks(network: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """Return a network's outputs for inputs that are already on its device, stored or scaled."""
    chunks = inputs.split(choose_chunk_size(inputs.shape[1:], inputs.device))
    return torch.cat([network(scale_inputs(chunk)) for chunk in chunks])
