"""Memories of fixed size. They are module state, so checkpoints hold them; given the global batch, workers agree."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot

from fbcc.data.batches import Replayed, TaskInputs
from fbcc.data.images.shape import Shape

MOST_KEPT = 100_000
Items = dict[str, Tensor]
"""`images`, and what else is known of each by name."""


class Reservoir(nn.Module):
    """A uniform sample of all images ever offered. An image offered in several epochs may be held several times."""

    images: Tensor
    offered: Tensor

    def __init__(self, size: int, shape: Shape, **known: Tensor):
        """`known` has one example of everything that is kept beside each image."""
        super().__init__()
        examples = {"images": torch.zeros(shape.dimensions, dtype=torch.uint8)} | known
        self.names = list(examples)
        for name, example in examples.items():
            self.register_buffer(name, example.new_zeros(size, *example.shape))
        self.register_buffer("offered", torch.tensor(0))

    @property
    def held(self) -> int:
        return min(int(self.offered), len(self.images))

    def items(self) -> Items:
        return {name: self.get_buffer(name)[: self.held] for name in self.names}

    def offer(self, images: Tensor, random: np.random.Generator, **known: Tensor) -> None:
        before, size = int(self.offered) + np.arange(len(images)), len(self.images)
        slots = np.where(before < size, before, random.integers(0, before + 1))
        last_to_claim = {slot: row for row, slot in enumerate(slots.tolist()) if slot < size}
        for name, values in ({"images": images} | known).items():
            self.get_buffer(name)[list(last_to_claim)] = values[list(last_to_claim.values())]
        self.offered += len(images)

    def draw(self, count: int, random: np.random.Generator) -> Items:
        """Without replacement, unless it holds too few."""
        rows = random.choice(self.held, count, replace=count > self.held).tolist()
        return {name: self.get_buffer(name)[rows] for name in self.names}

    def refill(self, items: Items) -> None:
        """Hold these, and no trace of any other."""
        for name, values in items.items():
            self.get_buffer(name).zero_()[: len(values)] = values
        self.offered.fill_(len(items["images"]))

    def erase(self) -> None:
        self.refill({name: values[:0] for name, values in self.items().items()})


class Exemplars(nn.Module):
    """Labelled images. The classes take turns in it, so its first n are balanced for any n."""

    def __init__(self, size: int, shape: Shape):
        super().__init__()
        self.store = Reservoir(size, shape, labels=torch.tensor(0))

    def all(self) -> Replayed:
        return Replayed(**self.store.items())

    def admit(self, task: TaskInputs, best_first: list[Tensor], per_class: int | None = None) -> None:
        """Make room for a task's classes, given as rows of `task`. Old classes lose their last images."""
        size, old = len(self.store.images), self.all()
        rows = torch.cat([each[:size] for each in best_first])
        images, labels = torch.cat([old.images, task.take(rows)]), torch.cat([old.labels, task.labels[rows]])
        turn = (one_hot(labels).cumsum(dim=0).gather(1, labels[:, None])[:, 0] - 1).cpu() if size else rows
        # Within a turn the order is random, so chance decides which classes get a place that not all can have.
        order = (turn + torch.rand(len(turn), dtype=torch.float64)).argsort()
        order = order[turn[order] < (per_class or size)][:size]
        self.store.refill({"images": images[order], "labels": labels[order]})


class Queue(nn.Module):
    """The newest keys, oldest first. It starts full of random unit vectors."""

    keys: Tensor

    def __init__(self, size: int, width: int):
        super().__init__()
        self.register_buffer("keys", normalize(torch.randn(size, width), dim=1))

    def push(self, keys: Tensor) -> None:
        self.keys.copy_(torch.cat([self.keys, keys.detach()])[len(keys) :])

    def erase(self) -> None:
        self.keys.zero_()
