"""A Gaussian for each cluster, all with one covariance. Shapes: N images, K clusters, D features."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, pad

from fbcc.clustering.drift import linear_drift
from fbcc.networks.weights import resize_on_load

USUAL_SHARE = 0.95
"""A cluster's radius takes in this share of its own images."""
EMPTY = -1e30  # The log-score of a cluster without images. Finite, so that a softmax stays defined.
PRIOR_IMAGES = 1
"""A correction's mean is drawn towards a known one, as if that were this many more images."""
CLOSE_TRUST = 0.8
"""A mean that has come this share of the way to its images wins them, and few others."""
CREDIT = 0.5
"""The share of the noise in a correction's mean that is taken off distances to it."""


class Gaussians(nn.Module):
    means: Tensor
    sizes: Tensor
    factor: Tensor
    """The lower Cholesky factor of the covariance."""
    credits: Tensor
    """What is taken off the distances to each mean. Only corrections have any, so it ends with the last of those."""
    inverse: Tensor | None
    """Of the factor, in a copy that is being exported."""

    def __init__(self, clusters: int, width: int):
        super().__init__()
        self.register_buffer("means", torch.zeros(clusters, width))
        self.register_buffer("sizes", torch.zeros(clusters))
        self.register_buffer("factor", torch.eye(width))
        self.register_buffer("credits", torch.zeros(0))
        self.register_buffer("inverse", None, persistent=False)
        resize_on_load(self, "means", "sizes", "credits")

    def fit_means(self, features: Tensor, assigned: Tensor, columns: Sequence[int]) -> Tensor:
        """Fit the means in `columns`, which `assigned` counts from 0. Returns each image's offset, in float64."""
        members = one_hot(assigned, len(columns)).double()
        means = members.T @ features.double() / members.sum(dim=0).clamp_min(1)[:, None]
        self.means[list(columns)] = means.float()
        self.sizes[list(columns)] = members.sum(dim=0).float()
        return features.double() - means[assigned]

    def set_covariance(self, covariance: Tensor, shrinkage: float) -> Tensor:
        """Adds `shrinkage` times the mean variance in every direction, and returns what was added."""
        ridge = (shrinkage * covariance.diagonal().mean()).clamp_min(1e-8)
        self.factor.copy_(torch.linalg.cholesky(covariance + torch.diag(ridge.expand(len(covariance)))))
        return ridge

    def prepare_for_export(self) -> None:
        """ONNX cannot solve a triangular system, so from now on multiply by the inverse."""
        self.inverse = self.factor.double().inverse().float()

    def whiten(self, points: Tensor) -> Tensor:
        if self.inverse is not None:
            return points @ self.inverse.T
        return torch.linalg.solve_triangular(self.factor, points.T, upper=False).T

    def distances(self, features: Tensor) -> Tensor:
        """(N, K) squared Mahalanobis distances."""
        both, count = self.whiten(torch.cat([features, self.means])), len(self.means)
        points, means = both[:-count], both[-count:]
        distances = torch.cdist(points, means, compute_mode="donot_use_mm_for_euclid_dist").square()
        if len(self.credits):
            return (distances - pad(self.credits, (0, count - len(self.credits)))).clamp_min(0)
        return distances

    def grow(self, clusters: int) -> None:
        self.means = pad(self.means, (0, 0, 0, clusters))
        self.sizes = pad(self.sizes, (0, clusters))

    def add_correction(self, features: Tensor, towards: int, *, closely: bool) -> None:
        """Add a Gaussian for a few images. Unless it is to follow them `closely`, its mean leans `towards` another.

        Their plain mean is so noisy that it would be far from every other image of their kind, and win none.
        """
        count, shift = len(features), self.shift(features, towards)
        beyond_noise = 1 - 1 / max(count * shift, 1)
        trust = max(CLOSE_TRUST if closely else count / (count + PRIOR_IMAGES), beyond_noise)
        self.grow(1)
        self.means[-1] = self.means[towards].lerp(features.mean(dim=0), trust)
        self.sizes[-1] = count
        self.credits = pad(self.credits, (0, len(self.means) - len(self.credits)))
        # No more than its whole shift can be noise. One image gets no credit, which keeps its effect near it.
        noise = trust**2 * min(1 / count, shift) if count > 1 else 0
        self.credits[-1] = CREDIT * self.usual_distance() * noise

    def shift(self, features: Tensor, column: int) -> float:
        """From that Gaussian's mean to these images', in usual distances. For its own, it is 1 over their number."""
        offset = features.mean(dim=0, keepdim=True) - self.means[column]
        return float(self.whiten(offset).square().sum()) / max(self.usual_distance(), 1e-6)

    def usual_distance(self) -> float:
        """From an image to its own mean."""
        return len(self.factor)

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

    def usual_distance(self) -> float:
        """The ridge widens the Gaussians, and so brings their images nearer."""
        return len(self.factor) - float(self.ridge * self.factor.inverse().square().sum())

    def add(self, features: Tensor, assigned: Tensor, columns: Sequence[int]) -> None:
        """Fit the Gaussians in `columns`, and pool their images into the covariance."""
        earlier = self.sizes.sum()
        offsets = self.fit_means(features, assigned, columns)
        self.keep((earlier * self.covariance() + offsets.T @ offsets) / (earlier + len(offsets)))

    def left_out(self, distances: Tensor, own: Tensor) -> Tensor:
        """The (N, K) `distances` of fitted images, had each been left out of its `own` mean and of the covariance."""
        means, inside, count = self.whiten(self.means), distances.gather(1, own[:, None]), self.sizes.sum()
        stretch = (self.sizes / (self.sizes - 1).clamp_min(0.1))[own, None]
        along = (inside + distances - torch.cdist(means[own], means).square()) / 2
        outside = distances + stretch * along.square() / (count - stretch * inside).clamp_min(1e-3)  # Sherman-Morrison.
        return outside.scatter(1, own[:, None], stretch.square() * outside.gather(1, own[:, None]))

    def carry(self, before: Tensor, after: Tensor, pull: float) -> float:
        """Follow the features' drift, given the same (N, D) images' features before and after it.

        What a linear map cannot explain is added to the covariance, so the directions that moved unpredictably
        count for less from then on. Returns its mean squared Mahalanobis length.
        """
        was, now = before.double().mean(dim=0), after.double().mean(dim=0)
        before, after = before - was, after - now
        drift = linear_drift([(before, after)], pull)
        unexplained = after - before @ drift
        self.means.copy_((self.means - was) @ drift + now)
        self.keep(drift.T @ self.covariance() @ drift + unexplained.T @ unexplained / len(unexplained))
        return float(self.whiten(unexplained.float()).square().sum(dim=1).mean())

    def covariance(self) -> Tensor:
        return self.factor.double() @ self.factor.double().T - torch.diag(self.ridge.expand(len(self.factor)))

    def keep(self, covariance: Tensor) -> None:
        self.ridge.copy_(self.set_covariance(covariance, self.shrinkage))


def radii(distances: Tensor, assigned: Tensor, clusters: int) -> Tensor:
    """For each cluster, the distance within which its own images usually lie."""
    own = [distances[assigned == cluster] for cluster in range(clusters)]
    return torch.stack(
        [each.quantile(USUAL_SHARE) if len(each) else distances.new_zeros(()) for each in own]
    ).clamp_min(1e-8)
