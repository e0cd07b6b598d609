"""How well clusters agree with classes.

NMI and ARI are scikit-learn's. Its functions spend so long checking their input that they took a tenth of a short run.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import entr


def matched(clusters: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Which images are right under the one-to-one matching of clusters to classes that makes most of them right."""
    table = _counts(clusters, labels)
    class_of = np.full(len(table), -1)
    rows, columns = linear_sum_assignment(table, maximize=True)
    class_of[rows] = columns
    return class_of[clusters] == labels


def nmi(clusters: np.ndarray, labels: np.ndarray) -> float:
    """Mutual information over the mean of the two entropies."""
    shares = _counts(clusters, labels) / len(labels)
    if np.count_nonzero(shares) == 1:
        return 1.0
    apart = entr(shares.sum(axis=0)).sum() + entr(shares.sum(axis=1)).sum()
    return float(np.clip(2 * (apart - entr(shares).sum()) / apart, 0, 1))


def ari(clusters: np.ndarray, labels: np.ndarray) -> float:
    """The pairs of images that both put together, beyond chance (Hubert and Arabie, 1985)."""
    table = _counts(clusters, labels)
    both, by_class, by_cluster, pairs = (
        int((sizes * (sizes - 1) // 2).sum()) for sizes in (table, table.sum(axis=0), table.sum(axis=1), table.sum())
    )
    if both == by_class == by_cluster:
        return 1.0
    return 2 * (both * pairs - by_class * by_cluster) / ((by_class + by_cluster) * pairs - 2 * by_class * by_cluster)


def _counts(clusters: np.ndarray, labels: np.ndarray) -> np.ndarray:
    table = np.zeros((clusters.max() + 1, labels.max() + 1), np.int64)
    np.add.at(table, (clusters, labels), 1)
    return table
