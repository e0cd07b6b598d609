"""Making `confidence` and `unfamiliar` true of images that a fit did not see."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from fbcc.grouping.gaussians import USUAL_SHARE
from fbcc.grouping.neighbours import nearest_neighbours

FOLDS = 4
NEAR_DUPLICATE = 0.5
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


def temperature(scores: Tensor, own: Tensor) -> float:
    """The divisor of held-out (N, K) scores under which the images' own clusters are likeliest. Never below 0.25."""
    possible = scores.gather(1, own[:, None])[:, 0] > -1e20  # Not where the fold held a whole cluster out.
    if possible.sum() < LEAST_CASES:
        return 1.0
    return min(
        (2 ** (step / 4) for step in range(-8, 25)),
        key=lambda each: float(cross_entropy(scores[possible] / each, own[possible])),
    )
