"""What a method sees of a task: its inputs, whole or in batches. Only a supervised method's have labels."""

from collections.abc import Iterator
from copy import copy
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from fbcc.basics import collectives, seeds
from fbcc.data.augment import DRAWS_PER_VIEW, AugmentSettings, augment, rotated_crop, weak
from fbcc.data.inputs import are_rows, chunk_length, chunks, scaled

PROBES = 2000
"""Of each kind: turned images, and patchworks."""
NO_LABELS = torch.zeros(0, dtype=torch.long)


def fits_on(device: torch.device, size: int) -> bool:
    """Whether that many bytes of images are worth keeping there."""
    return device.type == "cuda" and size < torch.cuda.mem_get_info(device)[0] // 4


def two_views(images: Tensor, draws: Tensor, settings: AugmentSettings) -> Tensor:
    """(2, B, C, S, S) from (B, C, S, S) images in [0, 1] and their (2, B, DRAWS_PER_VIEW) draws."""
    return augment(images.repeat(2, 1, 1, 1), draws.flatten(0, 1), settings).unflatten(0, (2, -1))


def row_views(rows: Tensor, neighbours: Tensor, draws: Tensor, settings: AugmentSettings) -> Tensor:
    """(2, B, D) from (B, D) rows, a neighbour of each, and their (2, B, D) draws."""
    return torch.stack([rows, neighbours]) * (draws >= settings.dropout)


class Replayed(NamedTuple):
    """Images kept from earlier tasks, as bytes, to shuffle in among a task's own."""

    images: Tensor = torch.zeros(0)
    labels: Tensor = NO_LABELS

    def first(self, count: int) -> "Replayed":
        return Replayed(self.images[:count], self.labels[:count])

    def to(self, device: torch.device) -> "Replayed":
        return Replayed(self.images.to(device), self.labels.to(device))


class Batch(NamedTuple):
    """The global batch. Every worker holds all of it, and augments only its share."""

    images: Tensor
    """(rows, C, S, S) bytes, or (rows, D) features."""
    draws: Tensor
    settings: AugmentSettings
    replayed: Tensor
    """(rows,) true for images that the method kept from earlier tasks."""
    name: tuple[int, ...]
    """(seed, task, epoch, step), for random choices that all workers must share."""
    labels: Tensor = NO_LABELS
    """(rows,) each image's class, for a supervised method."""
    epochs: int = 1
    """In this task."""
    progress: float = 0.0
    """The share of this task's steps that came before."""
    neighbours: Tensor | None = None
    """Where the images are rows, a near neighbour of each."""

    @property
    def epoch(self) -> int:
        return self.name[2]

    @property
    def rows(self) -> int:
        return len(self.images)

    def views(self) -> Tensor:
        """(2, B, C, S, S) or (2, B, D): two views of each image in this worker's share."""
        mine = collectives.share(self.rows)
        if self.neighbours is not None:
            return row_views(self.images[mine], self.neighbours[mine], self.draws[:, mine], self.settings)
        return two_views(scaled(self.images[mine]), self.draws[:, mine], self.settings)

    def weak_view(self) -> Tensor:
        """(1, B, C, S, S): each image in this worker's share, shifted and perhaps flipped."""
        mine = collectives.share(self.rows)
        return weak(scaled(self.images[mine]), self.draws[0, mine], self.settings)[None]

    def weak_and_rotated(self, quarter_turns: Tensor) -> tuple[Tensor, Tensor]:
        """(B, C, S, S) each: the weak view, and a crop of it turned by the global batch's `quarter_turns`."""
        mine, (view,) = collectives.share(self.rows), self.weak_view()
        return view, rotated_crop(view, self.draws[1, mine], quarter_turns[mine])

    def choices(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng(seeds.derive(*self.name, purpose))

    def of(self, images: Tensor, purpose: str = "other views") -> "Batch":
        """A batch of other images, such as replayed ones, with augmentations drawn apart for this `purpose`."""
        randomness = seeds.generator(*self.name, purpose, device=images.device)
        return self._replace(images=images, draws=_draws(len(images), randomness), labels=NO_LABELS)

    def gather(self, local: Tensor) -> Tensor:
        """Every worker's (views, share, ...) outputs as one (views, rows, ...) tensor, with gradients."""
        return collectives.gather(local, self.rows)


class TaskInputs:
    """One task's training pixels, which may be a memory-mapped file larger than memory. `TaskRows` holds rows."""

    def __init__(
        self,
        inputs: np.ndarray,
        settings: AugmentSettings,
        device: torch.device,
        seed: int,
        task: int,
        labels: np.ndarray | None = None,
    ):
        self.replayed = Replayed().to(device)
        self.labels = NO_LABELS.to(device) if labels is None else torch.tensor(labels, device=device)
        self.inputs, self.settings, self.device = inputs, settings, device
        self.name = (seed, task)
        self.chunk_length = chunk_length(inputs.shape[1:])
        self.on_device = torch.tensor(inputs, device=device) if fits_on(device, inputs.nbytes) else None

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def are_rows(self) -> bool:
        return are_rows(self.inputs)

    def replaying(self, replayed: Replayed) -> Self:
        """The same images, with these mixed into `epoch` and `balanced`."""
        mixed = copy(self)
        mixed.replayed = replayed.to(self.device)
        return mixed

    def steps(self, batch_size: int) -> int:
        """In an epoch."""
        return max(1, (len(self) + len(self.replayed.images)) // batch_size)

    def epoch(self, epoch: int, batch_size: int, epochs: int = 1) -> Iterator[Batch]:
        """Full batches in a new order; a task smaller than a batch is one batch.

        Order and views are drawn for the global batch, so they do not depend on the number of workers.
        """
        order = torch.randperm(
            len(self) + len(self.replayed.images), generator=seeds.generator(*self.name, epoch, "order")
        )
        if self.on_device is not None:
            order = order.to(self.device)
        randomness = seeds.generator(*self.name, epoch, "views", device=self.device)
        for step, rows in enumerate(order.split(batch_size)[: self.steps(batch_size)]):
            (images, labels), old = self._mixed(rows), (rows >= len(self)).to(self.device)
            draws, neighbours = self.for_views(rows, randomness)
            name, progress = (*self.name, epoch, step), (epoch - 1 + step / self.steps(batch_size)) / epochs
            yield Batch(images, draws, self.settings, old, name, labels, epochs, progress, neighbours)

    def for_views(self, rows: Tensor, randomness: torch.Generator) -> tuple[Tensor, Tensor | None]:
        """The `draws` and `neighbours` of a batch of these rows."""
        return _draws(len(rows), randomness), None

    def balanced(self, epoch: int, batch_size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """An epoch's worth of views and labels on this worker alone, drawn so that every class is equally likely."""
        labels = torch.cat([self.labels, self.replayed.labels]).cpu()
        order = seeds.generator(*self.name, epoch, "balanced order")
        randomness = seeds.generator(*self.name, epoch, "balanced views", device=self.device)
        for rows in (1 / labels.bincount()[labels]).multinomial(len(labels), True, generator=order).split(batch_size):
            images, drawn = self._mixed(rows)
            yield augment(scaled(images), _draws(len(rows), randomness)[0], self.settings), drawn

    def rows_by_class(self) -> list[Tensor]:
        return [(self.labels == label).nonzero()[:, 0].cpu() for label in self.labels.unique()]

    def _mixed(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Images and labels. Rows past the task's own are replayed ones."""
        images, old = self.take(rows.clamp_max(len(self) - 1)), rows >= len(self)
        if len(self.replayed.images):
            images[old] = self.replayed.images[rows[old] - len(self)]
        return images, torch.cat([self.labels, self.replayed.labels])[rows] if len(self.labels) else NO_LABELS

    def plain(self) -> Iterator[Tensor]:
        """Every input once, scaled but not augmented, in chunks on this worker alone."""
        return chunks(self.inputs, self.device)

    def at(self, rows: Tensor) -> Iterator[Tensor]:
        """`plain`, for these rows."""
        return (scaled(self.take(some)) for some in rows.split(self.chunk_length))

    def sample(self, at_most: int) -> Tensor:
        """Random rows in ascending order, or all of them if they are few enough."""
        return torch.randperm(len(self), generator=seeds.generator(*self.name, "sample"))[:at_most].sort().values

    def labelled(self) -> Iterator[tuple[Tensor, Tensor]]:
        """`plain`, with the labels."""
        return zip(self.plain(), self.labels.split(self.chunk_length), strict=True)

    def views(self, *name: int) -> Iterator[Tensor]:
        """Every image once, as (2, B, C, S, S) views, on this worker alone. Another `name` gives other views."""
        randomness = seeds.generator(*self.name, "final views", *name, device=self.device)
        for images in self.plain():
            yield two_views(images, _draws(len(images), randomness), self.settings)

    def drift_probes(self) -> Tensor:
        """Images on which to watch features drift, as bytes.

        A task's own cover few of the directions that earlier tasks' parts lie in. So they are flipped and transposed,
        and also cut into four and patched together.
        """
        own = self.take(torch.randperm(len(self))[: PROBES // 8])
        flips = ((), (2,), (3,), (2, 3))
        turned = torch.cat([images.flip(axes) for images in (own, own.transpose(2, 3)) for axes in flips])
        side = own.shape[-1]
        pieces = turned[torch.randint(len(turned), (4, PROBES))]
        row, column = torch.randint(side // 4, 3 * side // 4 + 1, (2, PROBES, 1, 1, 1)).to(self.device)
        pixel = torch.arange(side, device=self.device)
        above, left = pixel[:, None] < row, pixel < column
        top, bottom = pieces[0].where(left, pieces[1]), pieces[2].where(left, pieces[3])
        return torch.cat([turned, top.where(above, bottom)])

    def take(self, rows: Tensor) -> Tensor:
        """These rows' inputs as they are stored."""
        stored = torch.from_numpy(self.inputs[rows.numpy()]) if self.on_device is None else self.on_device[rows]
        return stored.to(self.device)


def _draws(rows: int, randomness: torch.Generator) -> Tensor:
    return torch.rand(2, rows, DRAWS_PER_VIEW, generator=randomness, device=randomness.device)
