"""The parts are Gaussians on the rows, which never move. All tasks share that space, so they share one covariance too.

A method that trains on the rows decides only how each task is split.
"""

from collections.abc import Sequence
from copy import deepcopy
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
from fbcc.assigners.recurring import Corrected, fine_groups, split_by_means
from fbcc.basics import seeds
from fbcc.data.batches import TaskInputs
from fbcc.data.inputs import in_chunks
from fbcc.grouping import calibration
from fbcc.grouping.coverage import covering_rows
from fbcc.grouping.gaussians import EMPTY, PooledGaussians
from fbcc.grouping.joining import Rule
from fbcc.grouping.partition import MOST_IMAGES
from fbcc.methods.base import Method
from fbcc.networks.sizes import values_kept
from fbcc.networks.weights import resize_on_load

SHRINKAGE = 1.0  # Thousands of features, and often only hundreds of images.


def unit(rows: Tensor) -> Tensor:
    return normalize(rows, dim=1)


class SharedGaussians(Assigner):
    finds_its_own_count = True
    learns_corrections = True

    radii: Tensor
    """In plain distances, because later tasks change the covariance and the images will be gone by then."""

    def __init__(self, method: Method):
        super().__init__(method)
        self.density = PooledGaussians(method.setup.row_width, SHRINKAGE)
        self.register_buffer("radii", torch.ones(0))
        resize_on_load(self, "radii")

    def clusters_to_train(self, method: Method, inputs: TaskInputs, rule: Rule) -> int:
        """More than there are kinds, because they are joined afterwards."""
        if not method.settings.takes_steps:
            return 0
        features = outputs_at(unit, inputs, inputs.sample(MOST_IMAGES)).cpu()
        return int(fine_groups(features, rule, seeds.derive(*inputs.name)).max()) + 1

    def start_task(self, method: Method) -> None:
        self._add_parts(method.task, method.clusters[-1])

    def _add_parts(self, task: int, count: int) -> None:
        self.parts += [Part(task)] * count
        self.density.grow(count)
        self.radii = pad(self.radii, (0, count), value=1)

    def group(self, method: Method, inputs: TaskInputs, known: Sequence[KnownCluster], rule: Rule | None) -> Grouping:
        features_at = partial(outputs_at, unit, inputs)
        rows = torch.arange(len(inputs))
        if len(inputs) > MOST_IMAGES:  # These features are cheap, so look at all of them and miss no rare kind.
            rows = covering_rows(features_at, len(inputs), seeds.generator(*inputs.name, "sample"))
        if method.settings.supervised:
            return Grouping(rows, inputs.labels[rows] - sum(method.clusters[:-1]))
        if rule is None:
            return best_grouping(method, inputs, rows)

        features = features_at(rows)
        if method.settings.takes_steps:
            groups = best_grouping(method, inputs, rows).labels.cpu().unique(return_inverse=True)[1]
        else:
            groups = fine_groups(features.cpu(), rule, seeds.derive(*inputs.name))
        labels, homes = split_by_means(features.cpu(), groups, self.density, known, self._corrected(features), rule)
        first_part = len(self.parts) - method.clusters[-1]
        return Grouping(rows, labels.to(inputs.device), dict(enumerate(homes, first_part)))

    def _corrected(self, features: Tensor) -> Corrected:
        corrections = [number for number, part in enumerate(self.parts) if part.is_correction]
        if not corrections:
            return Corrected((), torch.full((len(features),), -1))
        log_scores, remoteness = (values.cpu() for values in self._scores(features))
        likeliest = log_scores.argmax(dim=1)
        is_familiar = remoteness.gather(1, likeliest[:, None])[:, 0] <= 1
        return Corrected(
            corrections, likeliest.where(is_familiar & torch.isin(likeliest, torch.tensor(corrections)), -1)
        )

    def fit(self, method: Method, inputs: TaskInputs, grouping: Grouping) -> Tensor:
        if not method.clusters[-1]:  # The task came without a count, so it has no parts yet.
            self._add_parts(method.task, int(grouping.labels.max()) + 1)
        own, features = self.parts_of(method.task), outputs_at(unit, inputs, grouping.rows)
        scores, distances = self._held_out(features, grouping.labels, own)
        self.radii[own] = calibration.radii(distances, grouping.labels)
        self.density.add(features, grouping.labels, own)
        return scores

    def _held_out(self, features: Tensor, labels: Tensor, own: list[int]) -> tuple[Tensor, Tensor]:
        """Each input's scores for all parts, and its plain distances to the task's, by a fit that did not see it."""
        scores = features.new_full((len(features), len(self.parts)), EMPTY)
        distances = features.new_full((len(features), len(own)), torch.inf)
        folds = calibration.folds(features, labels)
        for fold in range(calibration.FOLDS):
            held = folds == fold
            if held.any() and not held.all():
                density = deepcopy(self.density)
                density.add(features[~held], labels[~held], own)
                scores[held] = density.log_scores(density.distances(features[held]))
                plain = torch.cdist(features[held], density.means[own]).square()
                distances[held] = plain.masked_fill(density.sizes[own] == 0, torch.inf)
        return scores, distances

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

    def fit_correction(self, method: Method, inputs: Tensor, towards: int, *, exactly: bool) -> None:
        features = in_chunks(unit, inputs)
        self.density.add_correction(features, towards, exactly=exactly)
        shift = (features.mean(dim=0) - self.density.means[-1]).square().sum()
        radius = self.radii[towards] * (1 + 1 / len(features)) + shift
        self.radii = torch.cat([self.radii, radius[None]])

    def erase(self, parts: Sequence[int]) -> None:
        self.density.means[list(parts)] = 0

    def parameter_counts(self) -> dict[str, int]:
        return {"experts": values_kept(self)}
