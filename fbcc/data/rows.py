"""A task that holds rows. A row cannot be cropped or recoloured, so its two views are itself and a near neighbour.

With `augment.views`, either may be replaced by the row of one of its image's augmented copies.
"""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fbcc.clustering.neighbours import QUERIES_PER_CHUNK, find_neighbours_among
from fbcc.data.augment import AugmentSettings
from fbcc.data.batches import PROBE_COUNT, TaskInputs
from fbcc.data.inputs import CPU

MAX_CANDIDATES = 5000
"""The number of rows among which neighbours are sought. With a limit, the time grows linearly with a task's size."""
ROWS_PER_NEIGHBOUR = 5
"""The rows that a task needs for each neighbour. With fewer, most neighbours would be of other kinds."""


class TaskRows(TaskInputs):
    @cached_property
    def neighbours(self) -> Tensor:
        """The (N, k) indices of each row's nearest others. With none, each row stands in for its own neighbour.

        They lie where the rows do, so that a step on a GPU waits for nothing.
        """
        all_indices = torch.arange(len(self))
        candidate_indices = self.sample_indices(MAX_CANDIDATES)
        count = min(self.settings.neighbours, len(candidate_indices) // ROWS_PER_NEIGHBOUR)
        if not count:
            return all_indices[:, None].to(self.home)
        candidates = normalize(self.take(candidate_indices), dim=1)
        mean = candidates.mean(dim=0)  # What all of a task's images share says nothing about which are alike.
        positions = torch.full((len(self),), -1)  # Where each row is among the candidates, if it is one.
        positions[candidate_indices] = torch.arange(len(candidate_indices))
        positions = positions.to(self.device)
        nearest = [
            find_neighbours_among(
                normalize(self.take(indices), dim=1) - mean, positions[indices], candidates - mean, count
            )
            for indices in all_indices.split(QUERIES_PER_CHUNK)
        ]
        return candidate_indices[torch.cat(nearest).cpu()].to(self.home)

    @cached_property
    def stored_views(self) -> Tensor | None:
        return None if self.view_rows is None else torch.tensor(self.view_rows, device=self.home)

    @property
    def home(self) -> torch.device:
        """The device that holds the task's rows."""
        return CPU if self.device_copy is None else self.device

    def draw_views(self, inputs: Tensor, indices: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        ranks = torch.randint(self.neighbours.shape[1], (len(inputs),), generator=generator, device=self.device)
        indices = indices.to(self.home)
        neighbours = self.neighbours[indices, ranks.to(self.home)]
        sources = torch.stack([inputs, self.take(neighbours)])
        draws = torch.rand(sources.shape, generator=generator, device=self.device)
        if self.stored_views is None:
            return sources, draws
        count = self.stored_views.shape[1]
        numbers = torch.randint(count + 1, sources.shape[:2], generator=generator, device=self.device)
        augmented = self.stored_views[torch.stack([indices, neighbours]), numbers.to(self.home) % count].to(self.device)
        return torch.where(numbers[..., None] == count, sources, augmented), draws  # The last is the image itself.

    @staticmethod
    def make_views(sources: Tensor, draws: Tensor, settings: AugmentSettings) -> Tensor:
        return sources * (draws >= settings.dropout)

    def make_drift_probes(self) -> Tensor:
        """Return unit rows of the task, each with noise of the same length. Alone, they cover few directions."""
        rows = normalize(self.take(torch.randint(len(self), (PROBE_COUNT,))), dim=1)
        return rows + normalize(torch.randn(rows.shape), dim=1).to(self.device)

    def embed_before_training(self, embed: Callable[[Tensor], Tensor], chunk: Tensor) -> Tensor:
        """Return the method's features, because rows describe their images already."""
        return embed(chunk)
