"""Clustering a task's images, and choosing among partitions without true labels.

A cluster head sometimes settles on a poor partition of features that are themselves good. So k-means and spectral
clustering propose partitions too, and the one that best keeps nearest neighbours together wins.
"""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from fbcc.clustering.neighbours import modularity, nearest_neighbours

if TYPE_CHECKING:
    from sklearn.cluster import KMeans

MAX_SAMPLE_SIZE = 5000
"""The most images on which clusters are found, which bounds time and memory for a task of any size."""


def choose_partition(spaces: Sequence[Tensor], clusters: int, seed: int, proposed: Sequence[Tensor] = ()) -> Tensor:
    """Return each image's cluster, from several (N, D) descriptions of the same images and any `proposed` labels."""
    if not spaces:
        return proposed[0]
    spaces = [space.cpu() for space in spaces]
    graphs = [nearest_neighbours(space - space.mean(dim=0)) for space in spaces]
    candidates = [labels.cpu() for labels in proposed]
    candidates += [k_means(space, clusters, seed) for space in spaces]
    if 1 < clusters < len(spaces[0]) // 2:
        candidates += [spectral_partition(graph, clusters, seed) for graph in graphs]
    return max(candidates, key=lambda labels: sum(modularity(graph, labels, clusters) for graph in graphs))


def k_means(points: Tensor, clusters: int, seed: int) -> Tensor:
    return torch.from_numpy(fit_k_means(normalize(points, dim=1), clusters, seed, starts=5).labels_).long()


def fit_k_means(points: Tensor, clusters: int, seed: int, starts: int) -> "KMeans":
    from sklearn.cluster import KMeans  # A second or two, which checking settings and predicting need not wait for.

    with warnings.catch_warnings(action="ignore"):  # Identical images can leave a cluster empty.
        return KMeans(clusters, n_init=starts, random_state=seed % 2**32).fit(points.cpu().double().numpy())


def spectral_partition(neighbours: Tensor, clusters: int, seed: int) -> Tensor:
    from scipy.sparse import csr_array
    from sklearn.cluster import spectral_clustering

    count, degree = neighbours.shape
    if not 1 < clusters < count:
        return torch.arange(count) % clusters
    solver = "arpack" if count <= MAX_SAMPLE_SIZE else "lobpcg"  # ARPACK factorises the graph, which fills in.
    ends = np.repeat(np.arange(count, dtype=np.int32), degree), neighbours.flatten().int().numpy()
    graph = csr_array((np.ones(count * degree), ends), shape=(count, count))
    with warnings.catch_warnings(action="ignore"):  # Well-separated clusters make the graph disconnected.
        labels = spectral_clustering(
            graph + graph.T,
            n_clusters=clusters,
            eigen_solver=solver,
            random_state=seed % 2**32,
            assign_labels="cluster_qr",
        )
    return torch.from_numpy(labels).long()
