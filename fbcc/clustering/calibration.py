"""Making `confidence` and `unfamiliar` true of images that a fit did not see. Shapes: N images, K clusters."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from fbcc.clustering.gaussians import RADIUS_QUANTILE
from fbcc.clustering.neighbours import nearest_neighbours

FOLDS = 4
MAX_DUPLICATE_DISTANCE = 1.5
"""The squared distance between near-duplicates, in units of that between an average image and its cluster's mean."""
MIN_IMAGES = 20
"""The fewest images on which anything is calibrated."""
PRIOR_IMAGES = 5


def assign_folds(features: Tensor, labels: Tensor) -> Tensor:
    """Return each image's fold. Near-duplicates share one, or each would vouch for the others when it is held out."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    points, labels = features.cpu(), labels.cpu()
    members = one_hot(labels).float()
    means = members.T @ points / members.sum(dim=0).clamp_min(1)[:, None]
    spread = (points - means[labels]).square().sum(dim=1).mean()
    nearest = nearest_neighbours(points, 1)[:, 0]
    is_close = (points - points[nearest]).square().sum(dim=1) <= MAX_DUPLICATE_DISTANCE * spread
    ends = is_close.nonzero()[:, 0].numpy(), nearest[is_close].numpy()
    links = coo_array((is_close[is_close].numpy(), ends), shape=(len(points), len(points)))
    components = torch.from_numpy(connected_components(links, directed=False)[1]).long()
    # Components are dealt out cluster by cluster, so that every fold leaves some of each cluster behind.
    component_labels = torch.zeros(int(components.max()) + 1, dtype=torch.long)
    component_labels = component_labels.scatter_reduce(0, components, labels, "amax")
    return (component_labels.argsort(stable=True).argsort() % FOLDS)[components].to(features.device)


def held_out_distances(features: Tensor, labels: Tensor, means: Tensor, sizes: Tensor) -> Tensor:
    """Return the (N, K) squared distances to `means` that these images helped to make, each without its own fold."""
    distances = features.new_empty(len(features), len(means))
    folds = assign_folds(features, labels)
    for fold in folds.unique():
        in_fold = folds == fold
        members = one_hot(labels[in_fold], len(means)).to(features)
        rest_sizes = sizes - members.sum(dim=0)
        rest_means = (sizes[:, None] * means - members.T @ features[in_fold]) / rest_sizes.clamp_min(1)[:, None]
        fold_distances = torch.cdist(features[in_fold], rest_means).square()
        distances[in_fold] = fold_distances.masked_fill(rest_sizes < 0.5, torch.inf)
    return distances


def fit_radii(distances: Tensor, labels: Tensor) -> Tensor:
    """Return radii such that RADIUS_QUANTILE of the images lie within at least one, from held-out (N, K) `distances`.

    A small cluster's own quantile would be mostly chance. So each has its mean distance, and all share one factor.
    """
    to_own_mean = distances.gather(1, labels[:, None])[:, 0]
    is_finite = to_own_mean.isfinite()
    if not is_finite.any():
        return distances.new_full(distances.shape[1:], 1e-8)
    members = one_hot(labels[is_finite], distances.shape[1]).float()
    sums = members.T @ to_own_mean[is_finite] + PRIOR_IMAGES * to_own_mean[is_finite].mean()
    mean_distances = (sums / (members.sum(dim=0) + PRIOR_IMAGES)).clamp_min(1e-8)
    factor = (distances[is_finite] / mean_distances).amin(dim=1).quantile(RADIUS_QUANTILE)
    return (mean_distances * factor).clamp_min(1e-8)


def fit_temperature(scores: Tensor, confidence: float) -> float:
    """Return the divisor of (N, K) scores that brings their mean confidence nearest to this. It is at least 0.25."""

    def measure_error(divisor: float) -> float:
        mean_confidence = float((scores / divisor).softmax(dim=1).amax(dim=1).mean())
        return round(abs(mean_confidence - confidence), 3)

    return min((2 ** (step / 8) for step in range(-16, 49)), key=measure_error)
