"""Making `confidence` and `unfamiliar` true of images that a fit did not see."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from fbcc.clustering.gaussians import USUAL_SHARE
from fbcc.clustering.neighbours import nearest_neighbours

FOLDS = 4
NEAR_DUPLICATE = 1.5
"""Of the squared distance between an average image and its group's mean."""
LEAST_CASES = 20
PRIOR_IMAGES = 5


def folds(features: Tensor, assigned: Tensor) -> Tensor:
    """Each image's fold. Near-duplicates share one, or each would vouch for the others when it is held out."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    points, groups, count = features.cpu(), assigned.cpu(), len(features)
    members = one_hot(groups).float()
    spread = (
        (points - (members.T @ points / members.sum(dim=0).clamp_min(1)[:, None])[groups]).square().sum(dim=1).mean()
    )
    nearest = nearest_neighbours(points, 1)[:, 0]
    close = (points - points[nearest]).square().sum(dim=1) <= NEAR_DUPLICATE * spread
    links = coo_array(
        (close[close].numpy(), (close.nonzero()[:, 0].numpy(), nearest[close].numpy())), shape=(count, count)
    )
    family = torch.from_numpy(connected_components(links, directed=False)[1]).long()
    # Families are dealt out group by group, so that every fold leaves some of each group behind.
    group_of = torch.zeros(int(family.max()) + 1, dtype=torch.long).scatter_reduce(0, family, groups, "amax")
    return (group_of.argsort(stable=True).argsort() % FOLDS)[family].to(features.device)


def held_out_distances(features: Tensor, assigned: Tensor, means: Tensor, sizes: Tensor) -> Tensor:
    """(N, K) squared distances to the `means` that these images helped to make, each without the image's own fold."""
    distances, dealt = features.new_empty(len(features), len(means)), folds(features, assigned)
    for fold in dealt.unique():
        held = dealt == fold
        members = one_hot(assigned[held], len(means)).to(features)
        left = sizes - members.sum(dim=0)
        others = (sizes[:, None] * means - members.T @ features[held]) / left.clamp_min(1)[:, None]
        distances[held] = torch.cdist(features[held], others).square().masked_fill(left < 0.5, torch.inf)
    return distances


def radii(distances: Tensor, assigned: Tensor) -> Tensor:
    """From held-out (N, K) squared distances: radii, of which USUAL_SHARE of the images lie within at least one.

    A quantile of a small group's own would be mostly chance. So each has its usual distance, and all share one factor.
    """
    own = distances.gather(1, assigned[:, None])[:, 0]
    known = own.isfinite()
    if not known.any():
        return distances.new_full(distances.shape[1:], 1e-8)
    members = one_hot(assigned[known], distances.shape[1]).float()
    usual = (
        (members.T @ own[known] + PRIOR_IMAGES * own[known].mean()) / (members.sum(dim=0) + PRIOR_IMAGES)
    ).clamp_min(1e-8)
    return (usual * (distances[known] / usual).amin(dim=1).quantile(USUAL_SHARE)).clamp_min(1e-8)


def temperature(scores: Tensor, confidence: float) -> float:
    """The divisor of (N, K) scores under which the mean confidence is nearest to this. Never below 0.25."""

    def error(divisor: float) -> float:
        return round(abs(float((scores / divisor).softmax(dim=1).amax(dim=1).mean()) - confidence), 3)

    return min((2 ** (step / 8) for step in range(-16, 49)), key=error)
