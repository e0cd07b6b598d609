"""Clustering accuracy and forgetting."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment


def matched(clusters: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Which images are right under the one-to-one matching of clusters to classes that makes most of them right."""
    table = np.zeros((clusters.max() + 1, labels.max() + 1), np.int64)
    np.add.at(table, (clusters, labels), 1)
    class_of = np.full(len(table), -1)
    rows, columns = linear_sum_assignment(table, maximize=True)
    class_of[rows] = columns
    return class_of[clusters] == labels


def forgetting(matrix: Sequence[Sequence[float]]) -> float | None:
    """Eq. 11: the mean drop of each earlier task from its best earlier score. `matrix[j][i]` is task i after j."""
    *earlier, final = matrix
    drops = [max(row[task] for row in earlier[task:]) - final[task] for task in range(len(earlier))]
    return float(np.mean(drops)) if drops else None
