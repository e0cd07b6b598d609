"""A Gaussian for each cluster, all with one covariance. Shapes: N images, K clusters, D features."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, pad

from fbcc.clustering.drift import linear_drift

USUAL_SHARE = 0.95
"""A cluster's radius takes in this share of its own images."""
EMPTY = -1e30  # The log-score of a cluster without images. Finite, so that a softmax stays defined.


class Gaussians(nn.Module):
    means: Tensor
    sizes: Tensor
    factor: Tensor
    """The lower Cholesky factor of the covariance."""

    def __init__(self, clusters: int, width: int):
        super().__init__()
        self.register_buffer("means", torch.zeros(clusters, width))
        self.register_buffer("sizes", torch.zeros(clusters))
        self.register_buffer("factor", torch.eye(width))

    def fit_means(self, features: Tensor, assigned: Tensor, columns: slice = slice(None)) -> Tensor:
        """Returns each image's offset from its cluster's mean, in float64."""
        members = one_hot(assigned, len(self.means[columns])).double()
        means = members.T @ features.double() / members.sum(dim=0).clamp_min(1)[:, None]
        self.means[columns], self.sizes[columns] = means, members.sum(dim=0)
        return features.double() - means[assigned]

    def set_covariance(self, covariance: Tensor, shrinkage: float) -> Tensor:
        """Adds `shrinkage` times the mean variance in every direction, and returns what was added."""
        ridge = (shrinkage * covariance.diagonal().mean()).clamp_min(1e-8)
        self.factor.copy_(torch.linalg.cholesky(covariance + torch.diag(ridge.expand(len(covariance)))))
        return ridge

    def distances(self, features: Tensor) -> Tensor:
        """(N, K) squared Mahalanobis distances."""
        both = torch.linalg.solve_triangular(self.factor, torch.cat([features, self.means]).T, upper=False).T
        points, means = both.split([len(features), len(self.means)])
        return torch.cdist(points, means, compute_mode="donot_use_mm_for_euclid_dist").square()

    def log_likelihoods(self, distances: Tensor) -> Tensor:
        """From (N, K) `distances`, up to a constant. Clusters are equally likely beforehand, whatever their sizes."""
        scores = -distances / 2 - self.factor.diagonal().log().sum()
        return scores.masked_fill(self.sizes == 0, EMPTY)

    def log_scores(self, distances: Tensor) -> Tensor:
        """Features are far from Gaussian, so the likelihoods are overconfident.

        One temperature for each width brings confidence close to accuracy without changing any choice.
        """
        return self.log_likelihoods(distances) / (math.sqrt(len(self.factor)) / 2)


class PooledGaussians(Gaussians):
    """Gaussians that arrive task by task. The covariance is pooled over every image so far."""

    ridge: Tensor

    def __init__(self, width: int, shrinkage: float):
        super().__init__(0, width)
        self.shrinkage = shrinkage
        self.register_buffer("ridge", torch.ones(()))

    def grow(self, clusters: int) -> None:
        self.means, self.sizes = pad(self.means, (0, 0, 0, clusters)), pad(self.sizes, (0, clusters))

    def add(self, features: Tensor, assigned: Tensor, columns: slice) -> None:
        """Fit these clusters."""
        earlier = self.sizes.sum()
        offsets = self.fit_means(features, assigned, columns)
        self._keep((earlier * self._covariance() + offsets.T @ offsets) / (earlier + len(offsets)))

    def carry(self, before: Tensor, after: Tensor, pull: float) -> None:
        """Follow the features' drift, given the same (N, D) images' features before and after it.

        What a linear map cannot explain is added to the covariance, so the directions that moved unpredictably
        count for less from then on.
        """
        was, now = before.double().mean(dim=0), after.double().mean(dim=0)
        before, after = before - was, after - now
        drift = linear_drift([(before, after)], pull)
        unexplained = after - before @ drift
        self.means.copy_((self.means - was) @ drift + now)
        self._keep(drift.T @ self._covariance() @ drift + unexplained.T @ unexplained / len(unexplained))

    def _covariance(self) -> Tensor:
        return self.factor.double() @ self.factor.double().T - torch.diag(self.ridge.expand(len(self.factor)))

    def _keep(self, covariance: Tensor) -> None:
        self.ridge.copy_(self.set_covariance(covariance, self.shrinkage))


def radii(distances: Tensor, assigned: Tensor, clusters: int) -> Tensor:
    """For each cluster, the distance within which its own images usually lie."""
    own = [distances[assigned == cluster] for cluster in range(clusters)]
    return torch.stack(
        [each.quantile(USUAL_SHARE) if len(each) else distances.new_zeros(()) for each in own]
    ).clamp_min(1e-8)
