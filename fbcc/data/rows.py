"""A task that holds rows. A row cannot be cropped or recoloured, so its second view is a near neighbour."""

from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fbcc.basics import seeds
from fbcc.clustering.neighbours import ROWS_AT_ONCE, neighbours_among
from fbcc.data.batches import PROBES, TaskInputs, row_views

MOST_CANDIDATES = 5000
"""Neighbours are sought in a sample of this many rows, so the time grows linearly with a task's size."""
ROWS_PER_NEIGHBOUR = 5
"""A small task has fewer neighbours, or most of them would be of other kinds."""


class TaskRows(TaskInputs):
    @cached_property
    def neighbours(self) -> Tensor:
        """(N, k) each row's nearest others. With none, each row stands in for its own neighbour."""
        sample, everyone = self.sample(MOST_CANDIDATES), torch.arange(len(self))
        count = min(self.settings.neighbours, len(sample) // ROWS_PER_NEIGHBOUR)
        if not count:
            return everyone[:, None]
        candidates = normalize(self.take(sample), dim=1)
        middle = candidates.mean(dim=0)  # What all of a task's images share says nothing about which are alike.
        places = torch.full((len(self),), -1).index_put((sample,), torch.arange(len(sample))).to(self.device)
        nearest = [
            neighbours_among(normalize(self.take(rows), dim=1) - middle, places[rows], candidates - middle, count)
            for rows in everyone.split(ROWS_AT_ONCE)
        ]
        return sample[torch.cat(nearest).cpu()]

    def for_views(self, rows: Tensor, randomness: torch.Generator) -> tuple[Tensor, Tensor]:
        choices = torch.randint(self.neighbours.shape[1], (len(rows),), generator=randomness, device=self.device)
        draws = torch.rand(2, len(rows), self.inputs.shape[1], generator=randomness, device=self.device)
        return draws, self.take(self.neighbours[rows.cpu(), choices.cpu()])

    def views(self, *name: int) -> Iterator[Tensor]:
        randomness = seeds.generator(*self.name, "final views", *name, device=self.device)
        for rows in torch.arange(len(self)).split(self.chunk_length):
            draws, neighbours = self.for_views(rows, randomness)
            yield row_views(self.take(rows), neighbours, draws, self.settings)

    def drift_probes(self) -> Tensor:
        """The task's own rows cover few directions, so each gets noise of its own length."""
        own = normalize(self.take(torch.randint(len(self), (PROBES,))), dim=1)
        return own + normalize(torch.randn(own.shape), dim=1).to(self.device)
