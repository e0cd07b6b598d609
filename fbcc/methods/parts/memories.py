"""Memories of fixed size. They are module state, so checkpoints hold them; given the global batch, workers agree."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from fbcc.data.files import Shape


class Reservoir(nn.Module):
    """A uniform sample of all images ever offered. An image offered in several epochs may be held several times."""

    images: Tensor
    offered: Tensor

    def __init__(self, size: int, shape: Shape):
        super().__init__()
        self.register_buffer("images", torch.zeros(size, shape.channels, shape.size, shape.size, dtype=torch.uint8))
        self.register_buffer("offered", torch.tensor(0))

    @property
    def held(self) -> int:
        return min(int(self.offered), len(self.images))

    def offer(self, images: Tensor, random: np.random.Generator) -> None:
        before, size = int(self.offered) + np.arange(len(images)), len(self.images)
        slots = np.where(before < size, before, random.integers(0, before + 1))
        last_to_claim = {slot: row for row, slot in enumerate(slots.tolist()) if slot < size}
        self.images[list(last_to_claim)] = images[list(last_to_claim.values())]
        self.offered += len(images)

    def draw(self, count: int, random: np.random.Generator) -> Tensor:
        """Without replacement, unless it holds too few."""
        return self.images[random.choice(self.held, count, replace=count > self.held).tolist()]


class Queue(nn.Module):
    """The newest keys, oldest first. It starts full of random unit vectors."""

    keys: Tensor

    def __init__(self, size: int, width: int):
        super().__init__()
        self.register_buffer("keys", normalize(torch.randn(size, width), dim=1))

    def push(self, keys: Tensor) -> None:
        self.keys.copy_(torch.cat([self.keys, keys.detach()])[len(keys) :])
