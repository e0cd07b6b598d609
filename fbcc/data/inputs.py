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

PIXELS_PER_CHUNK = 64 * 32 * 32
GPU_FACTOR = 8
"""A chunk that suits a processor's cache would leave a GPU idle."""


class RowShape(NamedTuple):
    width: int

    @property
    def dimensions(self) -> tuple[int, ...]:
        """Of one input."""
        return (self.width,)


InputShape = Shape | RowShape


def are_rows(inputs: np.ndarray) -> bool:
    return inputs.ndim == 2


def scaled(stored: Tensor) -> Tensor:
    """Stored inputs as a network takes them."""
    return stored / 255 if stored.dtype == torch.uint8 else stored


def chunk_length(dimensions: Sequence[int]) -> int:
    """How many inputs of these dimensions go through a network at once outside training."""
    for_a_cpu = min(128, max(16, PIXELS_PER_CHUNK // math.prod(dimensions[1:])))
    return for_a_cpu * GPU_FACTOR if torch.cuda.is_available() else for_a_cpu


def chunks(inputs: np.ndarray, device: torch.device) -> Iterator[Tensor]:
    """Every input once, in order and scaled, in pieces of bounded size."""
    length = chunk_length(inputs.shape[1:])
    for start in range(0, len(inputs), length):
        yield scaled(torch.tensor(inputs[start : start + length], device=device))


def in_chunks(network: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """A network's outputs for inputs that are already on its device, stored or scaled."""
    return torch.cat([network(scaled(chunk)) for chunk in inputs.split(chunk_length(inputs.shape[1:]))])
