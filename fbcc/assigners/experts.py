"""A task's expert: its student's frozen convolutions, and a Gaussian for each of the task's parts on their output.

Heads of different tasks are never trained against each other, so their outputs say little about which task an
image is from. A density does: images from other tasks are unlikely under it.
"""

from collections.abc import Sequence
from copy import deepcopy
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from fbcc.assigners.base import Partition, Scores, embed_sample
from fbcc.assigners.curation import Correctable, get_examples
from fbcc.clustering.gaussians import EMPTY_LOG_SCORE, Gaussians, fit_quantile_radii
from fbcc.data.batches import TaskInputs
from fbcc.methods.base import Method
from fbcc.networks.encoder import Encoder
from fbcc.networks.frozen import Frozen
from fbcc.networks.sizes import count_stored_values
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
        """Copy the trained `trunk`, and fit the Gaussians to its (N, D) features of the task's images."""
        self.trunk[0].load_state_dict(trunk.state_dict())
        offsets = self.density.fit_means(features, labels, range(len(self.radii)))
        count, width = offsets.shape
        self.density.set_covariance(offsets.T @ offsets / count, SHRINKAGE)

        # A density fits its own images too well, the more so the fewer they are, and would lose new ones to larger
        # tasks. So rescale it to each image's distance when left out of the covariance (Sherman-Morrison).
        distances = self.density.distances(features).gather(1, labels[:, None])[:, 0]
        left_out = distances / (1 - distances / count).clamp_min(1e-4)
        scale = (left_out.mean() / width).clamp_min(1e-4)
        self.density.factor *= scale.sqrt()
        self.radii.copy_(fit_quantile_radii(left_out / scale, labels, len(self.radii)))

    def forward(self, features: Tensor) -> Scores:
        distances = self.density.distances(features)
        return Scores(self.density.log_scores(distances), distances / self.radii)


class Experts(Correctable):
    def __init__(self, method: Method):
        super().__init__(method)
        self.experts = cast(list[Expert], nn.ModuleList())

    def start_task(self, method: Method) -> None:
        super().start_task(method)
        self.experts.append(Expert(method.get_trunks().training[-1], method.clusters[-1]))
        if self.examples:  # It never sees those images, and `score_examples` ignores these rows.
            density = self.experts[-1].density
            density.examples = density.means.new_zeros(len(self.examples), density.means.shape[1])

    def fit(self, method: Method, inputs: TaskInputs, partition: Partition) -> None:
        trunk = method.get_trunks().training[-1]
        self.experts[-1].fit(trunk, embed_sample(trunk, inputs, partition.sample), partition.labels)

    def pair_densities(self, method: Method) -> list[tuple[Gaussians, nn.Module]]:
        return [(expert.density, expert.trunk) for expert in self.experts]

    def score_features(self, method: Method, features: Sequence[Tensor]) -> Scores:
        scores, remoteness = zip(*(expert(features[index]) for index, expert in enumerate(self.experts)), strict=True)
        # A correction comes last by its number, but its score lies among those of its expert.
        by_expert = sorted(range(len(self.parts)), key=lambda number: self.parts[number].task)
        by_number = sorted(range(len(self.parts)), key=by_expert.__getitem__)
        return Scores(torch.cat(scores, dim=1)[:, by_number], torch.cat(remoteness, dim=1)[:, by_number])

    def score_examples(self, method: Method) -> Tensor:
        scores = super().score_examples(method)
        part_tasks = scores.new_tensor([part.task for part in self.parts])
        example_tasks = scores.new_tensor([example.task for example in self.examples])
        return scores.masked_fill(part_tasks > example_tasks[:, None], EMPTY_LOG_SCORE)

    def locate(self, part: int) -> list[tuple[Gaussians, int]]:
        task = self.parts[part].task
        return [(self.experts[task - 1].density, sum(earlier.task == task for earlier in self.parts[:part]))]

    def fit_radius(self, part: int, rows: list[int], source: int) -> None:
        expert = self.experts[self.parts[part].task - 1]
        ((density, position),), ((_, source_position),) = self.locate(part), self.locate(source)
        distance = density.distances(get_examples(density)[rows])[:, position].mean() if rows else 0
        expert.radii = pad(expert.radii, (0, len(density.means) - len(expert.radii)), value=1)
        expert.radii[position] = expert.radii[source_position] + distance

    def count_parameters_by_role(self) -> dict[str, int]:
        return {"experts": count_stored_values(self)}
