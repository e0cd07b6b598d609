"""Proposing how many clusters some points have, for a method that must know before it trains."""

import torch
from torch import Tensor

from fbcc.grouping.partition import k_means

MOST_CLUSTERS = 20
IMAGES_PER_CLUSTER = 5
COMPONENTS = 12


def silhouettes(points: Tensor, seed: int) -> dict[int, float]:
    """How well k-means separates them for each K, from -1 to 1. Empty if they are too few, or all alike."""
    from sklearn.decomposition import PCA
    from sklearn.metrics import silhouette_score

    most = min(MOST_CLUSTERS, len(points) // IMAGES_PER_CLUSTER, len(points.unique(dim=0)))
    if most < 2:
        return {}
    reduced = PCA(min(COMPONENTS, *points.shape), random_state=0).fit_transform(points.cpu().numpy())
    splits = {count: k_means(torch.from_numpy(reduced), count, seed) for count in range(2, most + 1)}
    return {count: float(silhouette_score(reduced, split, metric="cosine")) for count, split in splits.items()}
