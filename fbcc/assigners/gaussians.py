"""The parts are Gaussians on features that never move. All tasks share that space, so they share one covariance too."""

from copy import deepcopy

import torch
from torch import Tensor

from fbcc.assigners.base import Assigner, Scores, feature_width
from fbcc.assigners.split import cover_rare_kinds, embedded, of_sample
from fbcc.basics import seeds
from fbcc.data.batches import TaskImages
from fbcc.grouping import calibration
from fbcc.grouping.gaussians import EMPTY, PooledGaussians, grown
from fbcc.grouping.partition import best_partition
from fbcc.methods.base import Method, columns
from fbcc.networks.sizes import values_kept

SHRINKAGE = 1.0  # Thousands of features, and often only hundreds of images.


class SharedGaussians(Assigner):
    radii: Tensor

    def __init__(self, method: Method):
        super().__init__(method)
        self.density = PooledGaussians(feature_width(method), SHRINKAGE)
        self.register_buffer("radii", torch.ones(0))

    def start_task(self, method: Method) -> None:
        parts = method.clusters[-1]
        self.density.grow(parts)
        self.radii = grown(self.radii, parts, self.corrections, value=1)

    def finish_task(self, method: Method, images: TaskImages) -> None:
        cover_rare_kinds(method, images)
        features = of_sample(method.embed, images)
        own, seed = columns(method.clusters, method.task), seeds.derive(method.setup.seed, method.task)
        if "split" not in images.found:
            images.found["split"] = best_partition([features], method.clusters[-1], seed).to(features.device)
        assigned = images.found["split"]
        images.found["held-out scores"], distances = self._held_out(features, assigned, own)
        self.radii[own] = calibration.radii(distances, assigned)
        self.density.add(features, assigned, own)

    def _held_out(self, features: Tensor, assigned: Tensor, own: slice) -> tuple[Tensor, Tensor]:
        """Each image's scores for all parts, and its distances to the task's, by a fit that did not see it.

        Radii are plain distances, because later tasks change the covariance and the images will be gone by then.
        """
        scores = features.new_full((len(features), len(self.radii)), EMPTY)
        distances, fold = torch.full_like(scores[:, own], torch.inf), calibration.folds(features, assigned)
        for held in (fold == number for number in range(calibration.FOLDS)):
            if held.any() and not held.all():
                (density := deepcopy(self.density)).add(features[~held], assigned[~held], own)
                scores[held] = density.log_scores(density.distances(features[held]))
                plain = torch.cdist(features[held], density.means[own]).square()
                distances[held] = plain.masked_fill(density.sizes[own] == 0, torch.inf)
        return scores, distances

    def forward(self, method: Method, images: Tensor) -> Scores:
        features, density = method.embed(images), self.density
        remoteness = torch.cdist(features, density.means).square() / self.radii
        return Scores(density.log_scores(density.distances(features)), remoteness)

    def left_out(self, method: Method, images: Tensor) -> Scores:
        """For images of the newest task, whose plain scores are far too sure."""
        distances, own = self.density.distances(method.embed(images)), columns(method.clusters, method.task)
        part = own.start + self.density.log_scores(distances)[:, own].argmax(dim=1)
        return Scores(self.density.log_scores(self.density.left_out(distances, part)))

    def make_room_for_corrections(self, count: int) -> None:
        self.density.make_room_for_corrections(count)
        self.radii = grown(self.radii, count, self.corrections, value=1)
        self.corrections += count

    def correct(self, method: Method, images: Tensor, towards: int, exactly: bool) -> None:
        self.density.correct(features := embedded(method.embed, images), towards, exactly)
        shift = (features.mean(dim=0) - self.density.means[-self.corrections]).square().sum()
        self.radii[-self.corrections] = self.radii[towards] * (1 + 1 / len(features)) + shift

    def parameter_counts(self) -> dict[str, int]:
        return {"experts": values_kept(self)}
