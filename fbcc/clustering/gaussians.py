"""A Gaussian for each cluster, all with one covariance. Shapes: N images, K clusters, D features."""

import math
import os
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, pad

from fbcc.basics.errors import BadInput
from fbcc.clustering.drift import fit_linear_drift
from fbcc.networks.weights import resize_on_load

RADIUS_QUANTILE = 0.95
"""The share of a cluster's own images that lie within its radius."""
EMPTY_LOG_SCORE = -1e30  # The log-score of a cluster without images. Finite, so that a softmax stays defined.
BYTES_PER_COVARIANCE_ENTRY = 48
"""Fitting holds about six matrices of that size, in float64."""


class Gaussians(nn.Module):
    means: Tensor
    sizes: Tensor
    factor: Tensor
    """The lower Cholesky factor of the covariance."""
    credits: Tensor
    """The amount taken off the distances to each mean. Only corrections have any, so it ends with the last one."""
    examples: Tensor | None
    """The features of the images that a user has corrected, once there are any. Prediction does not read them."""
    inverse: Tensor | None
    """The inverse of the factor, in a copy that is being exported."""

    def __init__(self, clusters: int, width: int):
        super().__init__()
        _require_room_for_covariance(width)
        self.register_buffer("means", torch.zeros(clusters, width))
        self.register_buffer("sizes", torch.zeros(clusters))
        self.register_buffer("factor", torch.eye(width))
        self.register_buffer("credits", torch.zeros(0))
        self.register_buffer("examples", None)
        self.register_buffer("inverse", None, persistent=False)
        resize_on_load(self, "means", "sizes", "credits", "examples")

    def fit_means(self, features: Tensor, labels: Tensor, clusters: Sequence[int]) -> Tensor:
        """Fit the means of `clusters`, which `labels` counts from 0. Returns each image's offset, in float64."""
        members = one_hot(labels, len(clusters)).double()
        means = members.T @ features.double() / members.sum(dim=0).clamp_min(1)[:, None]
        self.means[list(clusters)] = means.float()
        self.sizes[list(clusters)] = members.sum(dim=0).float()
        return features.double() - means[labels]

    def set_covariance(self, covariance: Tensor, shrinkage: float) -> Tensor:
        """Store the covariance, with a ridge of `shrinkage` times its mean variance, and return that ridge."""
        ridge = (shrinkage * covariance.diagonal().mean()).clamp_min(1e-8)
        self.factor.copy_(torch.linalg.cholesky(covariance + torch.diag(ridge.expand(len(covariance)))))
        return ridge

    def prepare_for_export(self) -> None:
        """Whiten by the factor's inverse from now on, because ONNX cannot solve a triangular system."""
        self.inverse = self.factor.double().inverse().float()

    def whiten(self, points: Tensor) -> Tensor:
        if self.inverse is not None:
            return points @ self.inverse.T
        return torch.linalg.solve_triangular(self.factor, points.T, upper=False).T

    def distances(self, features: Tensor) -> Tensor:
        """Return the (N, K) squared Mahalanobis distances."""
        count = len(self.means)
        whitened = self.whiten(torch.cat([features, self.means]))
        points, means = whitened[:-count], whitened[-count:]
        distances = torch.cdist(points, means, compute_mode="donot_use_mm_for_euclid_dist").square()
        if len(self.credits):
            return (distances - pad(self.credits, (0, count - len(self.credits)))).clamp_min(0)
        return distances

    def grow(self, clusters: int) -> None:
        self.means = pad(self.means, (0, 0, 0, clusters))
        self.sizes = pad(self.sizes, (0, clusters))

    def set_correction(self, part: int, mean: Tensor, size: int, credit: float) -> None:
        """Replace a correction's Gaussian, or add one if `part` is the next number."""
        self.grow(max(0, part + 1 - len(self.means)))
        self.credits = pad(self.credits, (0, len(self.means) - len(self.credits)))
        self.means[part], self.sizes[part], self.credits[part] = mean, size, credit

    def expected_distance(self) -> float:
        """Return the expected squared Mahalanobis distance from an image to its own mean."""
        return len(self.factor)

    def measure_spread_along(self, offset: Tensor) -> float:
        """Return the standard deviation of the product of this whitened offset with an image's own from its mean."""
        return float(offset.norm())

    def log_likelihoods(self, distances: Tensor) -> Tensor:
        """Convert (N, K) `distances`, up to a constant. All clusters have the same prior, whatever their sizes."""
        scores = -distances / 2 - self.factor.diagonal().log().sum()
        return scores.masked_fill(self.sizes == 0, EMPTY_LOG_SCORE)

    def log_scores(self, distances: Tensor) -> Tensor:
        """Return the log-likelihoods, tempered. Features are far from Gaussian, so the plain ones are overconfident.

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

    def expected_distance(self) -> float:
        # The ridge widens the Gaussians, and so brings their images nearer.
        return len(self.factor) - float(self.ridge * self.factor.inverse().square().sum())

    def measure_spread_along(self, offset: Tensor) -> float:
        by_ridge = self.ridge * torch.linalg.solve_triangular(self.factor.T, offset[:, None], upper=True).square().sum()
        return float((offset.square().sum() - by_ridge).clamp_min(0).sqrt())

    def add(self, features: Tensor, labels: Tensor, clusters: Sequence[int]) -> None:
        """Fit the Gaussians of `clusters`, and pool their images into the covariance."""
        earlier_count = self.sizes.sum()
        offsets = self.fit_means(features, labels, clusters)
        scatter = earlier_count * self.covariance() + offsets.T @ offsets
        self.replace_covariance(scatter / (earlier_count + len(offsets)))

    def leave_one_out_distances(self, distances: Tensor, labels: Tensor) -> Tensor:
        """Return fitted images' (N, K) `distances`, had each been left out of its own mean and of the covariance."""
        means = self.whiten(self.means)
        to_own_mean = distances.gather(1, labels[:, None])
        stretch = (self.sizes / (self.sizes - 1).clamp_min(0.1))[labels, None]
        # Sherman-Morrison, from the products of an image's offset from its own mean with its offsets from all means.
        products = (to_own_mean + distances - torch.cdist(means[labels], means).square()) / 2
        left_out = distances + stretch * products.square() / (self.sizes.sum() - stretch * to_own_mean).clamp_min(1e-3)
        return left_out.scatter(1, labels[:, None], stretch.square() * left_out.gather(1, labels[:, None]))

    def carry(self, before: Tensor, after: Tensor, pull: float) -> float:
        """Follow the features' drift, given the same (N, D) images' features before and after it.

        What a linear map cannot explain is added to the covariance, so the directions that moved unpredictably
        count for less from then on. Returns its mean squared Mahalanobis length.
        """
        mean_before, mean_after = before.double().mean(dim=0), after.double().mean(dim=0)
        before, after = before - mean_before, after - mean_after
        drift = fit_linear_drift([(before, after)], pull)
        unexplained = after - before @ drift
        for points in (self.means, self.examples):
            if points is not None:
                points.copy_((points - mean_before) @ drift + mean_after)
        self.replace_covariance(drift.T @ self.covariance() @ drift + unexplained.T @ unexplained / len(unexplained))
        return float(self.whiten(unexplained.float()).square().sum(dim=1).mean())

    def covariance(self) -> Tensor:
        """Return the covariance without its ridge, in float64."""
        return self.factor.double() @ self.factor.double().T - torch.diag(self.ridge.expand(len(self.factor)))

    def replace_covariance(self, covariance: Tensor) -> None:
        self.ridge.copy_(self.set_covariance(covariance, self.shrinkage))


def _require_room_for_covariance(width: int) -> None:
    needed, memory = BYTES_PER_COVARIANCE_ENTRY * width**2, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > memory:
        raise BadInput(
            f"features that are {width:,} wide are too wide: their covariance needs {needed / 1e9:,.0f} GB of memory, "
            f"and this machine has {memory / 1e9:,.0f}. Pool them, or reduce them with PCA to a few thousand at most"
        )


def fit_quantile_radii(distances: Tensor, labels: Tensor, clusters: int) -> Tensor:
    """Return each cluster's radius, from the (N,) distances of the images to their own means."""
    by_cluster = [distances[labels == cluster] for cluster in range(clusters)]
    radii = [values.quantile(RADIUS_QUANTILE) if len(values) else distances.new_zeros(()) for values in by_cluster]
    return torch.stack(radii).clamp_min(1e-8)
