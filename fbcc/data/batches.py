"""What a method sees of a task: its inputs, in chunks or in batches. Only a supervised method gets labels.

`TaskInputs` is the one interface to pixels and rows. `pixels.py` and `rows.py` implement it.
Shapes: 2 views, B inputs. One input is (C, S, S) for pixels and (D,) for rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from copy import copy
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from fbcc.basics import collectives, seeds
from fbcc.data.augment import AugmentSettings, rotated_crop, weak_augment
from fbcc.data.inputs import choose_chunk_size, iter_chunks, scale_inputs
from fbcc.data.stream import Task

PROBE_COUNT = 2000
"""The number of drift probes of each sort."""
NO_LABELS = torch.zeros(0, dtype=torch.long)


def fits_on_device(device: torch.device, size: int) -> bool:
    """Return whether `size` bytes of inputs are worth keeping on the device."""
    return device.type == "cuda" and size < torch.cuda.mem_get_info(device)[0] // 4


def repeat_for_views(inputs: Tensor) -> Tensor:
    """Return (B, ...) inputs as the (2, B, ...) sources of their own two views."""
    # A real copy: a compiled step must meet the same strides in a CUDA graph's buffers as it did in its warm-up.
    return inputs.expand(2, *inputs.shape).contiguous()


class KeptImages(NamedTuple):
    """The images that a method kept from earlier tasks, as bytes, and their labels if it is supervised."""

    images: Tensor = torch.zeros(0)
    labels: Tensor = NO_LABELS

    def take_first(self, count: int) -> "KeptImages":
        return KeptImages(self.images[:count], self.labels[:count])

    def to(self, device: torch.device) -> "KeptImages":
        return KeptImages(self.images.to(device), self.labels.to(device))


class Batch(NamedTuple):
    """The global batch. Every worker holds all of it, and augments only its share."""

    images: Tensor
    """The (B, ...) inputs as they are stored: bytes for pixels, and floats for rows."""
    view_sources: Tensor
    """The (2, B, ...) stored inputs from which the views are made."""
    draws: Tensor
    """The (2, B, draws) uniform random numbers that decide each view."""
    make_views: Callable[[Tensor, Tensor, AugmentSettings], Tensor]
    """The task's `TaskInputs.make_views`."""
    settings: AugmentSettings
    is_replayed: Tensor
    """A (B,) mask of the images that the method kept from earlier tasks."""
    seed_key: tuple[int, ...]
    """The (seed, task, epoch, step) that seed the random choices which all workers must share."""
    labels: Tensor = NO_LABELS
    """The (B,) classes, for a supervised method."""
    epochs: int = 1
    """The number of epochs in this task."""
    progress: float = 0.0
    """The share of this task's steps that came before."""

    @property
    def epoch(self) -> int:
        return self.seed_key[2]

    @property
    def rows(self) -> int:
        """The size of the global batch."""
        return len(self.images)

    def views(self) -> Tensor:
        """Return two views of each input in this worker's share, as (2, share, ...)."""
        share = collectives.worker_slice(self.rows)
        return self.make_views(self.view_sources[:, share], self.draws[:, share], self.settings)

    def weak_view(self) -> Tensor:
        """Return each image in this worker's share, shifted and perhaps flipped, as (1, share, C, S, S)."""
        share = collectives.worker_slice(self.rows)
        return weak_augment(scale_inputs(self.images[share]), self.draws[0, share], self.settings)[None]

    def weak_and_rotated_views(self, quarter_turns: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (share, C, S, S) weak view, and a crop of it turned by the global batch's `quarter_turns`."""
        share = collectives.worker_slice(self.rows)
        (view,) = self.weak_view()
        return view, rotated_crop(view, self.draws[1, share], quarter_turns[share])

    def make_rng(self, purpose: str) -> np.random.Generator:
        """Return a generator for this step and `purpose`, which is the same on every worker."""
        return np.random.default_rng(seeds.derive(*self.seed_key, purpose))

    def with_images(self, images: Tensor, purpose: str = "other views") -> "Batch":
        """Return a batch of other images, such as replayed ones. Each `purpose` draws other augmentations."""
        generator = seeds.generator(*self.seed_key, purpose, device=images.device)
        draws = torch.rand(2, len(images), self.draws.shape[2], generator=generator, device=generator.device)
        return self._replace(images=images, view_sources=repeat_for_views(images), draws=draws, labels=NO_LABELS)

    def gather(self, outputs: Tensor) -> Tensor:
        """Join every worker's (views, share, ...) outputs into one (views, B, ...) tensor, with gradients."""
        return collectives.gather(outputs, self.rows)


class TaskInputs(ABC):
    """One task's training inputs, which may be a memory-mapped file larger than memory.

    This class orders and batches them. A subclass says what depends on their kind: above all, what a view is.
    """

    def __init__(
        self,
        inputs: np.ndarray,
        settings: AugmentSettings,
        device: torch.device,
        seed: int,
        task: int,
        labels: np.ndarray | None = None,
        view_rows: np.ndarray | None = None,
    ):
        """`view_rows` has the (N, views, D) rows of the inputs' views, if they are rows and train on views."""
        self.inputs, self.view_rows, self.settings, self.device = inputs, view_rows, settings, device
        self.labels = NO_LABELS.to(device) if labels is None else torch.tensor(labels, device=device)
        self.replayed = KeptImages().to(device)
        self.seed_key = (seed, task)
        self.chunk_size = choose_chunk_size(inputs.shape[1:], device)
        self.device_copy = torch.tensor(inputs, device=device) if fits_on_device(device, inputs.nbytes) else None

    @classmethod
    def from_task(cls, task: Task, settings: AugmentSettings, device: torch.device, seed: int, number: int) -> Self:
        """Take from the stream's task, whose place in it is `number`, what this kind of input trains on."""
        view_rows = task.views.rows if task.views and settings.views else None
        return cls(task.inputs, settings, device, seed, number, task.labels, view_rows)

    @abstractmethod
    def draw_views(self, inputs: Tensor, indices: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Return the `Batch.view_sources` and `Batch.draws` for the stored `inputs`, which lie at `indices`."""

    @staticmethod
    @abstractmethod
    def make_views(sources: Tensor, draws: Tensor, settings: AugmentSettings) -> Tensor:
        """Turn (views, B, ...) stored sources into views that a network takes.

        It runs inside a step, which may be compiled or captured. So it draws nothing and reads no value back.
        """

    @abstractmethod
    def make_drift_probes(self) -> Tensor:
        """Return stored inputs on which to watch features drift. They cover more directions than the task's own."""

    @abstractmethod
    def embed_before_training(self, embed: Callable[[Tensor], Tensor], chunk: Tensor) -> Tensor:
        """Return points among which similar inputs are neighbours, while `embed` has yet to learn this task."""

    def __len__(self) -> int:
        return len(self.inputs)

    def take(self, indices: Tensor) -> Tensor:
        """Return the inputs at `indices` as they are stored, on the device."""
        if self.device_copy is None:
            return torch.from_numpy(self.inputs[indices.numpy()]).to(self.device)
        return self.device_copy[indices]

    def sample_indices(self, at_most: int) -> Tensor:
        """Return random indices in ascending order, or all of them if they are few enough."""
        order = torch.randperm(len(self), generator=seeds.generator(*self.seed_key, "sample"))
        return order[:at_most].sort().values

    def split_by_class(self) -> list[Tensor]:
        """Return the indices of each class's inputs."""
        return [(self.labels == label).nonzero()[:, 0].cpu() for label in self.labels.unique()]

    def iter_chunks(self) -> Iterator[Tensor]:
        """Yield every input once, scaled but not augmented, in chunks on this worker alone."""
        return iter_chunks(self.inputs, self.device)

    def iter_chunks_at(self, indices: Tensor) -> Iterator[Tensor]:
        """Yield the inputs at `indices`, as `iter_chunks` does."""
        return (scale_inputs(self.take(chunk)) for chunk in indices.split(self.chunk_size))

    def iter_labelled_chunks(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each of `iter_chunks` with its labels."""
        return zip(self.iter_chunks(), self.labels.split(self.chunk_size), strict=True)

    def views(self, *key: int) -> Iterator[Tensor]:
        """Yield two views of every input, in (2, B, ...) chunks on this worker alone. Another `key` gives others."""
        generator = seeds.generator(*self.seed_key, "final views", *key, device=self.device)
        for indices in torch.arange(len(self)).split(self.chunk_size):
            sources, draws = self.draw_views(self.take(indices), indices, generator)
            yield self.make_views(sources, draws, self.settings)

    def with_replay(self, replayed: KeptImages) -> Self:
        """Return the same inputs, with `replayed` mixed into `iter_batches` and `iter_balanced_views`."""
        mixed = copy(self)
        mixed.replayed = replayed.to(self.device)
        return mixed

    def iter_batches(self, epoch: int, batch_size: int, epochs: int = 1) -> Iterator[Batch]:
        """Yield an epoch's full batches in a new order. A task smaller than a batch is one batch.

        Order and views are drawn for the global batch, so they do not depend on the number of workers.
        """
        total = len(self) + len(self.replayed.images)
        steps = max(1, total // batch_size)
        order = torch.randperm(total, generator=seeds.generator(*self.seed_key, epoch, "order"))
        if self.device_copy is not None:
            order = order.to(self.device)
        generator = seeds.generator(*self.seed_key, epoch, "views", device=self.device)
        for step, indices in enumerate(order.split(batch_size)[:steps]):
            inputs, labels = self._take_with_replay(indices)
            sources, draws = self.draw_views(inputs, indices, generator)
            is_replayed = (indices >= len(self)).to(self.device)
            seed_key = (*self.seed_key, epoch, step)
            progress = (epoch - 1 + step / steps) / epochs
            yield Batch(
                inputs, sources, draws, self.make_views, self.settings, is_replayed, seed_key, labels, epochs, progress
            )

    def iter_balanced_views(self, epoch: int, batch_size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield an epoch's worth of single views and labels on this worker alone. Every class is equally likely."""
        all_labels = torch.cat([self.labels, self.replayed.labels]).cpu()
        weights = 1 / all_labels.bincount()[all_labels]
        order_generator = seeds.generator(*self.seed_key, epoch, "balanced order")
        order = weights.multinomial(len(weights), replacement=True, generator=order_generator)
        generator = seeds.generator(*self.seed_key, epoch, "balanced views", device=self.device)
        for indices in order.split(batch_size):
            inputs, labels = self._take_with_replay(indices)
            sources, draws = self.draw_views(inputs, indices, generator)
            yield self.make_views(sources[:1], draws[:1], self.settings)[0], labels

    def _take_with_replay(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        """Return the stored inputs and their labels. The replayed images are numbered after the task's own."""
        inputs = self.take(indices.clamp_max(len(self) - 1))
        if len(self.replayed.images):
            is_replayed = indices >= len(self)
            inputs[is_replayed] = self.replayed.images[indices[is_replayed] - len(self)]
        labels = torch.cat([self.labels, self.replayed.labels])[indices] if len(self.labels) else NO_LABELS
        return inputs, labels
