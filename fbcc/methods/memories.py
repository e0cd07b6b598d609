"""Memories of fixed size. They are module state, so checkpoints hold them; given the global batch, workers agree."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot

from fbcc.data.batches import KeptImages, TaskInputs
from fbcc.data.images.shape import Shape

MAX_BUFFER = 100_000
Items = dict[str, Tensor]
"""A tensor named `images`, and any others with an entry for each image, such as `labels`."""


class Reservoir(nn.Module):
    """A uniform sample of all images ever offered. An image offered in several epochs may be held several times."""

    images: Tensor
    offered: Tensor

    def __init__(self, size: int, shape: Shape, **extras: Tensor):
        """Make room for `size` images. `extras` has one example of everything that is kept beside each."""
        super().__init__()
        examples = {"images": torch.zeros(shape.dimensions, dtype=torch.uint8)} | extras
        self.names = list(examples)
        for name, example in examples.items():
            self.register_buffer(name, example.new_zeros(size, *example.shape))
        self.register_buffer("offered", torch.tensor(0))

    @property
    def held(self) -> int:
        """The number of images in the reservoir."""
        return min(int(self.offered), len(self.images))

    def items(self) -> Items:
        return {name: self.get_buffer(name)[: self.held] for name in self.names}

    def offer(self, images: Tensor, rng: np.random.Generator, **extras: Tensor) -> None:
        """Give each image its chance of a slot, by reservoir sampling."""
        size = len(self.images)
        offered_before = int(self.offered) + np.arange(len(images))
        slots = np.where(offered_before < size, offered_before, rng.integers(0, offered_before + 1))
        index_by_slot = {slot: index for index, slot in enumerate(slots.tolist()) if slot < size}  # The last one wins.
        for name, values in ({"images": images} | extras).items():
            self.get_buffer(name)[list(index_by_slot)] = values[list(index_by_slot.values())]
        self.offered += len(images)

    def draw(self, count: int, rng: np.random.Generator) -> Items:
        """Draw `count` items, without replacement unless the reservoir holds too few."""
        indices = rng.choice(self.held, count, replace=count > self.held).tolist()
        return {name: self.get_buffer(name)[indices] for name in self.names}

    def refill(self, items: Items) -> None:
        """Replace the contents with `items`, and leave no trace of any other."""
        for name, values in items.items():
            self.get_buffer(name).zero_()[: len(values)] = values
        self.offered.fill_(len(items["images"]))

    def erase(self) -> None:
        self.refill({name: values[:0] for name, values in self.items().items()})


class Exemplars(nn.Module):
    """A list of labelled images. The classes take turns in it, so its first n are balanced for any n."""

    def __init__(self, size: int, shape: Shape):
        super().__init__()
        self.store = Reservoir(size, shape, labels=torch.tensor(0))

    def get_images(self) -> KeptImages:
        return KeptImages(**self.store.items())

    def admit(self, inputs: TaskInputs, rankings: list[Tensor], per_class: int | None = None) -> None:
        """Add a task's classes, each ranked as indices of `inputs`, best first. Old classes lose their last images."""
        size = len(self.store.images)
        old = self.get_images()
        indices = torch.cat([ranking[:size] for ranking in rankings])
        images = torch.cat([old.images, inputs.take(indices)])
        labels = torch.cat([old.labels, inputs.labels[indices]])
        ranks = (one_hot(labels).cumsum(dim=0).gather(1, labels[:, None])[:, 0] - 1).cpu() if size else indices
        # Within a rank the order is random, so chance decides which classes get a place that not all can have.
        order = (ranks + torch.rand(len(ranks), dtype=torch.float64)).argsort()
        order = order[ranks[order] < (per_class or size)][:size]
        self.store.refill({"images": images[order], "labels": labels[order]})


class Queue(nn.Module):
    """The newest keys, oldest first. It starts full of random unit vectors."""

    keys: Tensor

    def __init__(self, size: int, width: int):
        super().__init__()
        self.register_buffer("keys", normalize(torch.randn(size, width), dim=1))

    def push(self, keys: Tensor) -> None:
        self.keys.copy_(torch.cat([self.keys, keys.detach()])[len(keys) :])
