"""FBCC with a frozen pretrained teacher. It forgets nothing, so students, heads and training are not needed.

What remains is the experts' density. All tasks share one feature space, so they share one covariance too.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from fbcc import seeds
from fbcc.data.batches import TaskImages
from fbcc.data.files import Shape
from fbcc.methods.base import Frozen, Method, count
from fbcc.methods.parts.gaussians import Gaussians, radii, values_kept
from fbcc.methods.parts.partition import MOST_IMAGES, best_partition
from fbcc.networks.teachers import TeacherSettings

SHRINKAGE = 1.0  # Thousands of features, and often only hundreds of images.


class FrozenTeacher(Method):
    ridge: Tensor
    radii: Tensor

    def __init__(self, teacher: TeacherSettings, shape: Shape, seed: int):
        super().__init__(teacher, shape, seed)
        encoder = self.new_teacher()
        self.teacher = Frozen(encoder)
        self.density = Gaussians(0, encoder.width)
        self.register_buffer("ridge", torch.ones(()))
        self.register_buffer("radii", torch.ones(0))

    def start_task(self, clusters: int) -> None:
        super().start_task(clusters)
        self.density.means = pad(self.density.means, (0, 0, 0, clusters))
        self.density.sizes = pad(self.density.sizes, (0, clusters))
        self.radii = pad(self.radii, (0, clusters), value=1)

    def finish_task(self, images: TaskImages) -> None:
        features = torch.cat([self.embed(chunk) for chunk in images.plain(MOST_IMAGES)])
        columns, density = self.columns(self.task), self.density
        assigned = best_partition([features], self.clusters[-1], seeds.derive(self.seed, self.task)).to(features.device)

        earlier = density.sizes.sum()
        covariance = density.factor.double() @ density.factor.double().T - torch.diag(
            self.ridge.expand(features.shape[1])
        )
        offsets = density.fit_means(features, assigned, columns)
        pooled = (earlier * covariance + offsets.T @ offsets) / (earlier + len(offsets))
        self.ridge.copy_(density.set_covariance(pooled, SHRINKAGE))

        # Radii are plain distances, because later tasks change the covariance and the images will be gone by then.
        # The factor gives each image's distance from the mean of the others.
        sizes = density.sizes[columns][assigned]
        left_out = offsets.square().sum(dim=1).float() * (sizes / (sizes - 1).clamp_min(1)).square()
        self.radii[columns] = radii(left_out, assigned, self.clusters[-1])

    def embed(self, images: Tensor) -> Tensor:
        return normalize(self.remembering(self.teacher, images), dim=1)

    def predict(self, images: Tensor) -> Tensor:
        return self._scores(self.embed(images))

    def assess(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        features = self.embed(images)
        return self._scores(features), torch.cdist(features, self.density.means).square() / self.radii

    def _scores(self, features: Tensor) -> Tensor:
        return self.density.log_likelihoods(features) / (math.sqrt(features.shape[1]) / 2)

    def parameter_counts(self) -> dict[str, int]:
        experts = values_kept(self) - values_kept(self.teacher)
        return {"teacher": count(self.teacher), "students": 0, "heads": 0, "experts": experts}
