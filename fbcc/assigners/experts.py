"""A task's expert: its student's frozen convolutions, and a Gaussian for each cluster on their output.

Heads of different tasks are never trained against each other, so their outputs say little about which task an
image is from. A density does: images from other tasks are unlikely under it.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from itertools import accumulate
from typing import cast

import torch
from torch import Tensor, nn

from fbcc.assigners.base import Assigner, Scores
from fbcc.assigners.split import embedded, of_sample, split
from fbcc.data.batches import TaskImages
from fbcc.grouping.gaussians import Gaussians, grown, radii
from fbcc.methods.fbcc import FBCC
from fbcc.methods.pixels import Pixels
from fbcc.networks.encoder import Encoder, trunk_of
from fbcc.networks.frozen import Frozen
from fbcc.networks.sizes import values_kept

SHRINKAGE = 0.03


class Experts(Assigner):
    def __init__(self, method: FBCC | Pixels):
        super().__init__(method)
        self.experts = nn.ModuleList()

    def start_task(self, method: FBCC | Pixels) -> None:
        self.experts.append(expert := Expert(_trunk(method), method.clusters[-1]))
        if self.corrections:
            expert.make_room_for_corrections(self.corrections)

    def finish_task(self, method: FBCC | Pixels, images: TaskImages) -> None:
        trunk = _trunk(method)
        cast(Expert, self.experts[-1]).fit(trunk, of_sample(trunk, images), split(method, images))

    def forward(self, method: FBCC | Pixels, images: Tensor) -> Scores:
        scores, remoteness = zip(*(expert(images) for expert in self.experts), strict=True)
        return Scores(self._side_by_side(scores, torch.amax), self._side_by_side(remoteness, torch.amin))

    def _side_by_side(self, by_expert: Sequence[Tensor], best: Callable[[Tensor, int], Tensor]) -> Tensor:
        """Every expert has a column for each correction, and only the one that was fitted to it scores."""
        if not self.corrections:
            return torch.cat(list(by_expert), dim=1)
        corrected = best(torch.stack([each[:, -self.corrections :] for each in by_expert]), 0)
        return torch.cat([*(each[:, : -self.corrections] for each in by_expert), corrected], dim=1)

    def make_room_for_corrections(self, count: int) -> None:
        for expert in cast(Iterable[Expert], self.experts):
            expert.make_room_for_corrections(count)
        self.corrections += count

    def correct(self, method: FBCC | Pixels, images: Tensor, towards: int, exactly: bool) -> None:
        task = bisect_right(list(accumulate(method.clusters)), towards)
        cast(Expert, self.experts[task]).correct(images, towards - sum(method.clusters[:task]), exactly)

    def parameter_counts(self) -> dict[str, int]:
        return {"experts": values_kept(self)}


class Expert(nn.Module):
    radii: Tensor

    def __init__(self, trunk: Encoder, clusters: int):
        super().__init__()
        self.trunk = Frozen(deepcopy(trunk))
        self.density = Gaussians(clusters, trunk.width)
        self.register_buffer("radii", torch.ones(clusters))

    def fit(self, trunk: Encoder, features: Tensor, assigned: Tensor) -> None:
        """Take on the trained `trunk`, given its (N, D) features of the task's images and their clusters."""
        self.trunk[0].load_state_dict(trunk.state_dict())
        clusters = len(self.radii) - self.density.corrections
        offsets = self.density.fit_means(features, assigned, slice(clusters))
        count, width = offsets.shape
        self.density.set_covariance(offsets.T @ offsets / count, SHRINKAGE)

        # A density fits its own images too well, the more so the fewer they are, and would lose new ones to larger
        # tasks. So rescale it to each image's distance when left out of the covariance (Sherman-Morrison).
        inside = self.density.distances(features).gather(1, assigned[:, None])[:, 0]
        left_out = inside / (1 - inside / count).clamp_min(1e-4)
        scale = (left_out.mean() / width).clamp_min(1e-4)
        self.density.factor *= scale.sqrt()
        self.radii[:clusters] = radii(left_out / scale, assigned, clusters)

    def make_room_for_corrections(self, count: int) -> None:
        self.radii = grown(self.radii, count, self.density.corrections, value=1e-8)  # Until fitted, all lies outside.
        self.density.make_room_for_corrections(count)

    def correct(self, images: Tensor, towards: int, exactly: bool) -> None:
        self.density.correct(features := embedded(self.trunk, images), towards, exactly)
        row = -self.density.corrections
        self.radii[row] = self.radii[towards] + self.density.distances(features)[:, row].mean()

    def forward(self, images: Tensor) -> Scores:
        distances = self.density.distances(self.trunk(images))
        return Scores(self.density.log_scores(distances), distances / self.radii)


def _trunk(method: FBCC | Pixels) -> Encoder:
    return method.encoder if isinstance(method, Pixels) else trunk_of(cast(Encoder, method.student))
