"""A task's expert: its student's frozen convolutions, and a Gaussian for each of the task's parts on their output.

Heads of different tasks are never trained against each other, so their outputs say little about which task an
image is from. A density does: images from other tasks are unlikely under it.
"""

from collections.abc import Sequence
from copy import deepcopy
from typing import cast

import torch
from torch import Tensor, nn

from fbcc.assigners.base import Assigner, Grouping, KnownCluster, Scores, best_grouping, outputs_at
from fbcc.clustering.gaussians import Gaussians, radii
from fbcc.clustering.joining import Rule
from fbcc.clustering.partition import MOST_IMAGES
from fbcc.data.batches import TaskInputs
from fbcc.data.inputs import in_chunks
from fbcc.methods.base import Method
from fbcc.networks.encoder import Encoder
from fbcc.networks.frozen import Frozen
from fbcc.networks.sizes import values_kept
from fbcc.networks.weights import resize_on_load

SHRINKAGE = 0.03


class Expert(nn.Module):
    radii: Tensor

    def __init__(self, trunk: Encoder, parts: int):
        super().__init__()
        self.trunk = Frozen(deepcopy(trunk))
        self.density = Gaussians(parts, trunk.width)
        self.register_buffer("radii", torch.ones(parts))
        resize_on_load(self, "radii")

    def fit(self, trunk: Encoder, features: Tensor, labels: Tensor) -> None:
        """Take on the trained `trunk`, given its (N, D) features of the task's images and their parts."""
        self.trunk[0].load_state_dict(trunk.state_dict())
        offsets = self.density.fit_means(features, labels, range(len(self.radii)))
        count, width = offsets.shape
        self.density.set_covariance(offsets.T @ offsets / count, SHRINKAGE)

        # A density fits its own images too well, the more so the fewer they are, and would lose new ones to larger
        # tasks. So rescale it to each image's distance when left out of the covariance (Sherman-Morrison).
        inside = self.density.distances(features).gather(1, labels[:, None])[:, 0]
        left_out = inside / (1 - inside / count).clamp_min(1e-4)
        scale = (left_out.mean() / width).clamp_min(1e-4)
        self.density.factor *= scale.sqrt()
        self.radii.copy_(radii(left_out / scale, labels, len(self.radii)))

    def add_correction(self, images: Tensor, towards: int, *, closely: bool) -> None:
        features = in_chunks(self.trunk, images)
        self.density.add_correction(features, towards, closely=closely)
        radius = self.radii[towards] + self.density.distances(features)[:, -1].mean()
        self.radii = torch.cat([self.radii, radius[None]])

    def forward(self, images: Tensor) -> Scores:
        distances = self.density.distances(self.trunk(images))
        return Scores(self.density.log_scores(distances), distances / self.radii)


class Experts(Assigner):
    learns_corrections = True

    def __init__(self, method: Method):
        super().__init__(method)
        self.experts = cast(list[Expert], nn.ModuleList())

    def start_task(self, method: Method) -> None:
        super().start_task(method)
        self.experts.append(Expert(method.trunks().training[-1], method.clusters[-1]))

    def group(self, method: Method, inputs: TaskInputs, known: Sequence[KnownCluster], rule: Rule | None) -> Grouping:
        return best_grouping(method, inputs, inputs.sample(MOST_IMAGES))

    def fit(self, method: Method, inputs: TaskInputs, grouping: Grouping) -> None:
        trunk = method.trunks().training[-1]
        self.experts[-1].fit(trunk, outputs_at(trunk, inputs, grouping.rows), grouping.labels)

    def forward(self, method: Method, images: Tensor) -> Scores:
        scores, remoteness = zip(*(expert(images) for expert in self.experts), strict=True)
        by_expert = sorted(range(len(self.parts)), key=lambda number: self.parts[number].task)
        by_number = sorted(range(len(self.parts)), key=by_expert.__getitem__)
        return Scores(torch.cat(scores, dim=1)[:, by_number], torch.cat(remoteness, dim=1)[:, by_number])

    def fit_correction(self, method: Method, images: Tensor, towards: int, *, closely: bool) -> None:
        expert, row = self._place_of(towards)
        expert.add_correction(images, row, closely=closely)

    def _place_of(self, part: int) -> tuple[Expert, int]:
        task = self.parts[part].task
        return self.experts[task - 1], sum(earlier.task == task for earlier in self.parts[:part])

    def erase(self, parts: Sequence[int]) -> None:
        for part in parts:
            expert, row = self._place_of(part)
            expert.density.means[row] = 0

    def parameter_counts(self) -> dict[str, int]:
        return {"experts": values_kept(self)}
