"""Proposing how many clusters some points have, for a method that must know before it trains."""

import torch
from torch import Tensor

from fbcc.clustering.partition import k_means

MOST_CLUSTERS = 20
IMAGES_PER_CLUSTER = 5
COMPONENTS = 12


def likeliest_count(points: Tensor, seed: int) -> int:
    """The K for which k-means has the best silhouette. It is 1 if the points are too few, or all alike."""
    from sklearn.decomposition import PCA
    from sklearn.metrics import silhouette_score

    most = min(MOST_CLUSTERS, len(points) // IMAGES_PER_CLUSTER, len(points.unique(dim=0)))
    if most < 2:
        return 1
    reduced = PCA(min(COMPONENTS, *points.shape), random_state=0).fit_transform(points.cpu().numpy())
    splits = {count: k_means(torch.from_numpy(reduced), count, seed) for count in range(2, most + 1)}
    return max(splits, key=lambda count: silhouette_score(reduced, splits[count], metric="cosine"))
