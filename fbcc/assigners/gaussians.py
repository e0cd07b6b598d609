"""The parts are Gaussians on the rows, which never move. All tasks share that space, so they share one covariance too.

A method that trains on the rows decides only how each task is split.
"""

from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from fbcc.assigners.base import (
    Assigner,
    Grouping,
    KnownCluster,
    Part,
    Scores,
    best_grouping,
    outputs_at,
)
from fbcc.basics import seeds
from fbcc.clustering import calibration
from fbcc.clustering.coverage import covering_rows
from fbcc.clustering.gaussians import EMPTY, PooledGaussians
from fbcc.clustering.joining import Rule
from fbcc.clustering.partition import MOST_IMAGES
from fbcc.data.batches import TaskInputs
from fbcc.data.inputs import in_chunks
from fbcc.methods.base import Method
from fbcc.networks.sizes import values_kept
from fbcc.networks.weights import resize_on_load

SHRINKAGE = 1.0  # Thousands of features, and often only hundreds of images.
FEWEST_TO_WIDEN = 3
ORDINARY_SHIFT = 0.3


def unit(rows: Tensor) -> Tensor:
    return normalize(rows, dim=1)


class SharedGaussians(Assigner):
    learns_corrections = True

    radii: Tensor
    """In plain distances, because later tasks change the covariance and the images will be gone by then."""

    def __init__(self, method: Method):
        super().__init__(method)
        self.density = PooledGaussians(method.setup.row_width, SHRINKAGE)
        self.register_buffer("radii", torch.ones(0))
        resize_on_load(self, "radii")

    def start_task(self, method: Method) -> None:
        self._add_parts(method.task, method.clusters[-1])

    def _add_parts(self, task: int, count: int) -> None:
        self.parts += [Part(task)] * count
        self.density.grow(count)
        self.radii = pad(self.radii, (0, count), value=1)

    def group(self, method: Method, inputs: TaskInputs, known: Sequence[KnownCluster], rule: Rule | None) -> Grouping:
        rows = self._sample(inputs)
        if method.settings.supervised:
            return Grouping(rows, inputs.labels[rows] - sum(method.clusters[:-1]))
        return best_grouping(method, inputs, rows)

    def _sample(self, inputs: TaskInputs) -> Tensor:
        """These features are cheap, so it looks at all of them and misses no rare kind."""
        if len(inputs) <= MOST_IMAGES:
            return torch.arange(len(inputs))
        return covering_rows(partial(outputs_at, unit, inputs), len(inputs), seeds.generator(*inputs.name, "sample"))

    def fit(self, method: Method, inputs: TaskInputs, grouping: Grouping) -> None:
        own, features = self.parts_of(method.task), outputs_at(unit, inputs, grouping.rows)
        self.density.add(features, grouping.labels, own)
        means, sizes = self.density.means[own], self.density.sizes[own]
        distances = calibration.held_out_distances(features, grouping.labels, means, sizes)
        self.radii[own] = calibration.radii(distances, grouping.labels)

    def temperature(
        self, method: Method, inputs: TaskInputs, grouping: Grouping, columns: Mapping[int, int]
    ) -> float | None:
        """Under which the task's images, had they been unseen, are on average as sure as they are right."""
        features, parts = self._fitted_to(method, inputs, grouping)
        home = torch.tensor([columns.get(part, -1) for part in range(len(self.parts))], device=parts.device)
        if (home[parts] >= 0).sum() < calibration.LEAST_CASES:
            return None
        density = self.density
        whitened, means = density.whiten(features), density.whiten(density.means)
        by_part = density.log_scores(calibration.held_out_distances(whitened, parts, means, density.sizes)).clamp_min(
            EMPTY
        )
        known = home[home >= 0].unique()
        scores = torch.stack([by_part[:, home == column].logsumexp(dim=1) for column in known], dim=1)
        return calibration.temperature(
            scores, self._share_right(known[scores.argmax(dim=1)] == home[parts], grouping, home)
        )

    def _fitted_to(self, method: Method, inputs: TaskInputs, grouping: Grouping) -> tuple[Tensor, Tensor]:
        """The task's unit features that have a part, and their parts."""
        own = torch.tensor(self.parts_of(method.task), device=inputs.device)
        return outputs_at(unit, inputs, grouping.rows), own[grouping.labels]

    def _share_right(self, stay: Tensor, grouping: Grouping, home: Tensor) -> float:
        """`stay` says which images would choose their own cluster unseen. `home` has each part's column."""
        return float(stay.float().mean())

    def forward(self, method: Method, inputs: Tensor) -> Scores:
        return Scores(*self._scores(unit(inputs)))

    def _scores(self, features: Tensor) -> tuple[Tensor, Tensor]:
        remoteness = torch.cdist(features, self.density.means).square() / self.radii
        return self.density.log_scores(self.density.distances(features)), remoteness

    def as_if_unseen(self, method: Method, inputs: Tensor) -> Scores:
        distances = self.density.distances(unit(inputs))
        own = torch.tensor(self.parts_of(method.task), device=inputs.device)
        parts = own[self.density.log_scores(distances)[:, own].argmax(dim=1)]
        return Scores(self.density.log_scores(self.density.left_out(distances, parts)))

    def explains(self, inputs: Tensor, part: int) -> bool:
        return self.density.shift(in_chunks(unit, inputs), part) < 1 / len(inputs) + ORDINARY_SHIFT

    def fit_correction(self, method: Method, inputs: Tensor, towards: int, *, closely: bool) -> None:
        features = in_chunks(unit, inputs)
        self.density.add_correction(features, towards, closely=closely)
        # A mean of few images strays, but one or two must not make a whole region familiar.
        radius = self.radii[towards] * (1 + (len(features) >= FEWEST_TO_WIDEN) / len(features))
        self.radii = torch.cat([self.radii, radius[None]])

    def erase(self, parts: Sequence[int]) -> None:
        self.density.means[list(parts)] = 0

    def parameter_counts(self) -> dict[str, int]:
        return {"experts": values_kept(self)}
