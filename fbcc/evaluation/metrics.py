"""Measures of how well clusters agree with classes.

NMI and ARI are scikit-learn's. Its functions spend so long checking their input that they took a tenth of a short run.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import entr


def mark_correct(clusters: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return which images are right under the one-to-one matching of clusters to classes that makes the most right."""
    table = _contingency_table(clusters, labels)
    cluster_to_class = np.full(len(table), -1)
    rows, columns = linear_sum_assignment(table, maximize=True)
    cluster_to_class[rows] = columns
    return cluster_to_class[clusters] == labels


def nmi(clusters: np.ndarray, labels: np.ndarray) -> float:
    """Return the normalised mutual information: the mutual information over the mean of the two entropies."""
    joint = _contingency_table(clusters, labels) / len(labels)
    if np.count_nonzero(joint) == 1:
        return 1.0
    entropy_sum = entr(joint.sum(axis=0)).sum() + entr(joint.sum(axis=1)).sum()
    return float(np.clip(2 * (entropy_sum - entr(joint).sum()) / entropy_sum, 0, 1))


def ari(clusters: np.ndarray, labels: np.ndarray) -> float:
    """Return the adjusted Rand index: the pairs that both put together, beyond chance (Hubert and Arabie, 1985)."""
    table = _contingency_table(clusters, labels)
    both, pairs = _count_pairs(table), _count_pairs(table.sum())
    by_class, by_cluster = _count_pairs(table.sum(axis=0)), _count_pairs(table.sum(axis=1))
    if both == by_class == by_cluster:
        return 1.0
    return 2 * (both * pairs - by_class * by_cluster) / ((by_class + by_cluster) * pairs - 2 * by_class * by_cluster)


def _count_pairs(sizes: np.ndarray) -> int:
    return int((sizes * (sizes - 1) // 2).sum())


def _contingency_table(clusters: np.ndarray, labels: np.ndarray) -> np.ndarray:
    table = np.zeros((clusters.max() + 1, labels.max() + 1), np.int64)
    np.add.at(table, (clusters, labels), 1)
    return table
