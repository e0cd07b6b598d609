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

from fbcc.assigners.base import Assigner, Grouping, KnownCluster, Scores, best_grouping, outputs_at
from fbcc.clustering.gaussians import USUAL_SHARE, PooledGaussians
from fbcc.clustering.joining import Rule
from fbcc.clustering.partition import MOST_IMAGES
from fbcc.data.batches import TaskInputs
from fbcc.data.inputs import in_chunks
from fbcc.methods.base import Method
from fbcc.networks.encoder import Encoder
from fbcc.networks.frozen import Frozen
from fbcc.networks.sizes import values_kept

SHRINKAGE = 0.03
PULL = 1e-3


class Carried(Assigner):
    learns_corrections = True

    radius: Tensor
    """Within which the newest task's images usually lie. The parts share it, as they share their covariance."""
    widening: Tensor
    """Of that radius, so that it also holds the earlier tasks' images, and images that the fit did not see."""

    def __init__(self, method: Method):
        super().__init__(method)
        self.register_buffer("radius", torch.ones(()))
        self.register_buffer("widening", torch.ones(()))
        self.moving = nn.ModuleList(PooledGaussians(trunk.width, SHRINKAGE) for trunk in method.trunks().training)
        self.anchored = nn.ModuleList()
        self.previous = nn.ModuleList()  # The networks in training, as the last task left them.

    def start_task(self, method: Method) -> None:
        super().start_task(method)
        trunks = method.trunks()
        if method.task > 1:
            self.previous = nn.ModuleList(Frozen(deepcopy(trunk)) for trunk in trunks.training)
        if trunks.past:
            # The newest frozen network is a copy of one in training, so that one's Gaussians are true of it.
            self.anchored.append(deepcopy(self.moving[trunks.copied]))
            del self.anchored[: -len(trunks.past)]
        for density, _ in self._densities(method):
            density.grow(method.clusters[-1])

    def group(self, method: Method, inputs: TaskInputs, known: Sequence[KnownCluster], rule: Rule | None) -> Grouping:
        return best_grouping(method, inputs, inputs.sample(MOST_IMAGES))

    def fit(self, method: Method, inputs: TaskInputs, grouping: Grouping) -> None:
        earlier_reach = self.radius * self.widening + self._carry(method, inputs)
        own = self.parts_of(method.task)
        seen, unseen = [], []
        for density, trunk in self._densities(method):
            features = outputs_at(trunk, inputs, grouping.rows)
            density.add(features, grouping.labels, own)
            seen.append(density.distances(features))
            unseen.append(density.left_out(seen[-1], grouping.labels + own[0]))
        self.radius.copy_(_radius(seen))
        newest_reach = _radius(unseen)
        reach = earlier_reach.lerp(newest_reach, len(own) / len(self.parts)).maximum(newest_reach)
        self.widening.copy_(reach / self.radius)

    def _carry(self, method: Method, inputs: TaskInputs) -> float:
        """Move the earlier parts with the features. Returns how much further that leaves them from their images."""
        if not self.previous:
            return 0.0
        probes, densities = inputs.drift_probes(), self._densities(method)
        errors = [
            density.carry(in_chunks(previous, probes), in_chunks(trunk, probes), PULL)
            for (density, trunk), previous in zip(densities, self.previous, strict=False)
        ]
        return sum(errors) / len(densities)

    def end_task(self) -> None:
        self.previous = nn.ModuleList()

    def forward(self, method: Method, inputs: Tensor) -> Scores:
        densities, distances = [density for density, _ in self._densities(method)], self._distances(method, inputs)
        by_network = [density.log_likelihoods(distances[index]) for index, density in enumerate(densities)]
        # The networks see the same image, so they are far from independent witnesses: average them.
        log_likelihoods = torch.stack(by_network).mean(dim=0)
        width = fmean(len(density.factor) for density in densities)
        return Scores(log_likelihoods / (math.sqrt(width) / 2), distances.mean(dim=0) / (self.radius * self.widening))

    def remoteness_for_joining(self, scores: Scores) -> Tensor | None:
        """Without the widening, within which a new kind would pass for a known one."""
        return None if scores.remoteness is None else scores.remoteness * self.widening

    def fit_correction(self, method: Method, inputs: Tensor, towards: int, *, closely: bool) -> None:
        for density, trunk in self._densities(method):
            density.add_correction(in_chunks(trunk, inputs), towards, closely=closely)

    def erase(self, parts: Sequence[int]) -> None:
        for density in cast(list[PooledGaussians], [*self.moving, *self.anchored]):
            density.means[list(parts)] = 0

    def parameter_counts(self) -> dict[str, int]:
        return {"carried": values_kept(self) - self.widening.numel()}

    def _distances(self, method: Method, inputs: Tensor) -> Tensor:
        """(networks, B, P)."""
        return torch.stack([density.distances(trunk(inputs)) for density, trunk in self._densities(method)])

    def _densities(self, method: Method) -> list[tuple[PooledGaussians, Encoder]]:
        """Each with the network whose features it describes. Those in training come first."""
        trunks = method.trunks()
        densities = cast(list[PooledGaussians], [*self.moving, *self.anchored])
        return list(zip(densities, [*trunks.training, *trunks.past], strict=True))


def _radius(distances: list[Tensor]) -> Tensor:
    """From each network's (N, P) distances."""
    return torch.stack(distances).mean(dim=0).amin(dim=1).quantile(USUAL_SHARE).clamp_min(1e-8)
