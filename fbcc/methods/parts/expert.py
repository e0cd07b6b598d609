"""A task's expert: its student's frozen convolutions, and a Gaussian for each cluster on their output.

Heads of different tasks are never trained against each other, so their outputs say little about which task an
image is from. A density does: images from other tasks are unlikely under it.
"""

import math
from copy import deepcopy

import torch
from torch import Tensor, nn

from fbcc.methods.base import Frozen
from fbcc.methods.parts.gaussians import Gaussians, radii
from fbcc.networks.encoder import Encoder

SHRINKAGE = 0.03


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
        offsets = self.density.fit_means(features, assigned)
        count, width = offsets.shape
        self.density.set_covariance(offsets.T @ offsets / count, SHRINKAGE)

        # A density fits its own images too well, the more so the fewer they are, and would lose new ones to larger
        # tasks. So rescale it to each image's distance when left out of the covariance (Sherman-Morrison).
        inside = self.density.distances(features).gather(1, assigned[:, None])[:, 0]
        left_out = inside / (1 - inside / count).clamp_min(1e-4)
        scale = (left_out.mean() / width).clamp_min(1e-4)
        self.density.factor *= scale.sqrt()
        self.radii.copy_(radii(left_out / scale, assigned, len(self.radii)))

    def forward(self, images: Tensor) -> Tensor:
        """(B, K) log-scores, comparable between experts.

        Features are far from Gaussian, so the likelihoods are overconfident. One temperature, the same for every
        expert, brings confidence close to accuracy without changing any choice.
        """
        features = self.trunk(images)
        return self.density.log_likelihoods(features) / (math.sqrt(features.shape[1]) / 2)

    def remoteness(self, images: Tensor) -> Tensor:
        return self.density.distances(self.trunk(images)) / self.radii
