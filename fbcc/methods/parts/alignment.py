"""A linear map from an encoder's features to their classes' prototypes, kept true without keeping an image.

Shapes: B images, F features (and a constant 1), D values of a prototype.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

RIDGE = 0.01  # Of the mean variance. On Fashion-MNIST, anything from 1e-4 to this scores within two points.


class Alignment(nn.Module):
    """Least squares over every image so far, from two sums that follow the features as they drift."""

    moments: Tensor
    """(F, F) the sum of each feature vector's product with itself."""
    targets: Tensor
    """(F, D) the sum of its product with its prototype."""
    weight: Tensor

    def __init__(self, features: int, embedding: int):
        super().__init__()
        self.register_buffer("moments", torch.zeros(features + 1, features + 1))
        self.register_buffer("targets", torch.zeros(features + 1, embedding))
        self.register_buffer("weight", torch.zeros(features + 1, embedding))

    def forward(self, features: Tensor) -> Tensor:
        return normalize(_affine(features) @ self.weight, dim=1)

    def follow(self, chunks: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Move the sums by the linear map that best explains the same images' features (before, after) a task."""
        moments, change = torch.zeros_like(self.moments), torch.zeros_like(self.moments)
        for before, after in (map(_affine, chunk) for chunk in chunks):
            moments += before.T @ before
            change += before.T @ (after - before)
        drift = torch.eye(len(moments), device=moments.device) + _ridge(moments, change)
        self.moments.copy_(drift.T @ self.moments @ drift)
        self.targets.copy_(drift.T @ self.targets)

    def learn(self, chunks: Iterable[tuple[Tensor, Tensor, Tensor]]) -> None:
        """Add (features, prototypes, weights) of new images."""
        for features, prototypes, weights in chunks:
            affine = _affine(features)
            weighted = affine.T * weights
            self.moments += weighted @ affine
            self.targets += weighted @ prototypes
        self.weight.copy_(_ridge(self.moments, self.targets))


def _affine(features: Tensor) -> Tensor:
    return pad(normalize(features, dim=1), (0, 1), value=1)


def _ridge(moments: Tensor, targets: Tensor) -> Tensor:
    penalty = RIDGE * moments.diagonal().mean() * torch.eye(len(moments), device=moments.device)
    return torch.linalg.solve(moments + penalty, targets)
