"""Proposing how many clusters some points have, for a method that must know before it trains."""

import torch
from torch import Tensor

from fbcc.clustering.partition import k_means

MAX_CLUSTERS = 20
MIN_IMAGES_PER_CLUSTER = 5
PCA_COMPONENTS = 12


def estimate_cluster_count(points: Tensor, seed: int) -> int:
    """Return the K for which k-means has the best silhouette. It is 1 if the points are too few, or all alike."""
    from sklearn.decomposition import PCA
    from sklearn.metrics import silhouette_score

    max_count = min(MAX_CLUSTERS, len(points) // MIN_IMAGES_PER_CLUSTER, len(points.unique(dim=0)))
    if max_count < 2:
        return 1
    reduced = PCA(min(PCA_COMPONENTS, *points.shape), random_state=0).fit_transform(points.cpu().numpy())
    labels_by_count = {count: k_means(torch.from_numpy(reduced), count, seed) for count in range(2, max_count + 1)}
    return max(labels_by_count, key=lambda count: silhouette_score(reduced, labels_by_count[count], metric="cosine"))
