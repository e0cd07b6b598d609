"""The parts are Gaussians on features that never move. All tasks share that space, so they share one covariance too."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from fbcc.assigners.base import Assigner, Scores, feature_width
from fbcc.assigners.split import of_sample
from fbcc.basics import seeds
from fbcc.clustering.gaussians import PooledGaussians, radii
from fbcc.clustering.partition import best_partition
from fbcc.data.batches import TaskImages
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
        self.radii = pad(self.radii, (0, parts), value=1)

    def finish_task(self, method: Method, images: TaskImages) -> None:
        features = of_sample(method.embed, images)
        own, parts, density = columns(method.clusters, method.task), method.clusters[-1], self.density
        assigned = best_partition([features], parts, seeds.derive(method.setup.seed, method.task)).to(features.device)

        offsets = density.add(features, assigned, own)

        # Radii are plain distances, because later tasks change the covariance and the images will be gone by then.
        # The factor gives each image's distance from the mean of the others.
        sizes = density.sizes[own][assigned]
        left_out = offsets.square().sum(dim=1).float() * (sizes / (sizes - 1).clamp_min(1)).square()
        self.radii[own] = radii(left_out, assigned, parts)

    def forward(self, method: Method, images: Tensor) -> Scores:
        features, density = method.embed(images), self.density
        remoteness = torch.cdist(features, density.means).square() / self.radii
        return Scores(density.log_scores(density.distances(features)), remoteness)

    def parameter_counts(self) -> dict[str, int]:
        return {"experts": values_kept(self)}
