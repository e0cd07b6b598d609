"""The parts are Gaussians that are carried along as the features drift. No image is kept, and no network per task.

Every network that the method holds anyway describes each part: the teacher, the student in training, and the frozen
students. The first two move, so after each task their Gaussians are carried from the old features to the new. A frozen
student stays put, which anchors the parts for as long as it is held. That is how M acts on the score.
"""

import math
from collections.abc import Sequence
from copy import deepcopy
from statistics import fmean
from typing import cast

import torch
from torch import Tensor, nn

from fbcc.assigners.base import Partition, Scores, embed_sample
from fbcc.assigners.curation import Correctable
from fbcc.clustering.gaussians import RADIUS_QUANTILE, PooledGaussians
from fbcc.data.batches import TaskInputs
from fbcc.data.inputs import apply_in_chunks
from fbcc.methods.base import Method
from fbcc.networks.encoder import Encoder
from fbcc.networks.frozen import Frozen
from fbcc.networks.sizes import count_stored_values

SHRINKAGE = 0.03
DRIFT_RIDGE = 1e-3


class Carried(Correctable):
    radius: Tensor
    """The radius of the newest task's images. All parts share it, as they share their covariance."""
    widening: Tensor
    """The factor on that radius that also takes in earlier tasks' images, and images that the fit did not see."""

    def __init__(self, method: Method):
        super().__init__(method)
        self.register_buffer("radius", torch.ones(()))
        self.register_buffer("widening", torch.ones(()))
        self.moving = nn.ModuleList(PooledGaussians(trunk.width, SHRINKAGE) for trunk in method.get_trunks().training)
        self.anchored = nn.ModuleList()
        self.previous = nn.ModuleList()  # The networks in training, as the last task left them.

    def start_task(self, method: Method) -> None:
        super().start_task(method)
        trunks = method.get_trunks()
        if method.task > 1:
            self.previous = nn.ModuleList(Frozen(deepcopy(trunk)) for trunk in trunks.training)
        if trunks.past:
            # The newest frozen network is a copy of one in training, so that one's Gaussians are true of it.
            self.anchored.append(deepcopy(self.moving[trunks.copied_index]))
            del self.anchored[: -len(trunks.past)]
        for density, _ in self.pair_densities(method):
            density.grow(method.clusters[-1])

    def fit(self, method: Method, inputs: TaskInputs, partition: Partition) -> None:
        earlier_radius = self.radius * self.widening + self._carry(method, inputs)
        task_parts = self.get_task_parts(method.task)
        distances, unseen_distances = [], []
        for density, trunk in self.pair_densities(method):
            features = embed_sample(trunk, inputs, partition.sample)
            density.add(features, partition.labels, task_parts)
            distances.append(density.distances(features))
            unseen_distances.append(density.leave_one_out_distances(distances[-1], partition.labels + task_parts[0]))
        self.radius.copy_(_fit_radius(distances))
        unseen_radius = _fit_radius(unseen_distances)
        wide_radius = earlier_radius.lerp(unseen_radius, len(task_parts) / len(self.parts)).maximum(unseen_radius)
        self.widening.copy_(wide_radius / self.radius)

    def _carry(self, method: Method, inputs: TaskInputs) -> float:
        """Move the earlier parts with the features. Returns how much further that leaves them from their images."""
        if not self.previous:
            return 0.0
        probes = inputs.make_drift_probes()
        densities = self.pair_densities(method)
        errors = [
            density.carry(apply_in_chunks(previous, probes), apply_in_chunks(trunk, probes), DRIFT_RIDGE)
            for (density, trunk), previous in zip(densities, self.previous, strict=False)
        ]
        return sum(errors) / len(densities)

    def end_task(self) -> None:
        self.previous = nn.ModuleList()

    def score_features(self, method: Method, features: Sequence[Tensor]) -> Scores:
        densities = [density for density, _ in self.pair_densities(method)]
        distances = torch.stack([density.distances(features[index]) for index, density in enumerate(densities)])
        by_network = [density.log_likelihoods(distances[index]) for index, density in enumerate(densities)]
        # The networks see the same image, so they are far from independent witnesses: average them.
        log_likelihoods = torch.stack(by_network).mean(dim=0)
        width = fmean(len(density.factor) for density in densities)
        return Scores(log_likelihoods / (math.sqrt(width) / 2), distances.mean(dim=0) / (self.radius * self.widening))

    def get_joining_remoteness(self, scores: Scores) -> Tensor | None:
        """Return the remoteness without the widening, within which a new class would pass for a known one."""
        return None if scores.remoteness is None else scores.remoteness * self.widening

    def count_parameters_by_role(self) -> dict[str, int]:
        return {"carried": count_stored_values(self) - self.widening.numel()}

    def pair_densities(self, method: Method) -> list[tuple[PooledGaussians, Encoder]]:
        """Return each density with the network whose features it describes. Those in training come first."""
        trunks = method.get_trunks()
        densities = cast(list[PooledGaussians], [*self.moving, *self.anchored])
        return list(zip(densities, [*trunks.training, *trunks.past], strict=True))


def _fit_radius(distances: list[Tensor]) -> Tensor:
    """Return the radius that the parts share, from each network's (N, P) distances."""
    return torch.stack(distances).mean(dim=0).amin(dim=1).quantile(RADIUS_QUANTILE).clamp_min(1e-8)
