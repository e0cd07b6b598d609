"""Measures of how the scores of earlier tasks change as later tasks arrive."""

from collections.abc import Sequence

import numpy as np


def forgetting(matrix: Sequence[Sequence[float]]) -> float | None:
    """Return Eq. 11: each earlier task's mean drop from its best earlier score. `matrix[j][i]` is task i after j."""
    *earlier, final = matrix
    drops = [max(row[task] for row in earlier[task:]) - final[task] for task in range(len(earlier))]
    return float(np.mean(drops)) if drops else None


def backward_transfer(matrix: Sequence[Sequence[float]]) -> float | None:
    """Return the mean gain of each earlier task since it was learned (Lopez-Paz and Ranzato, 2017)."""
    *earlier, final = matrix
    gains = [final[task] - row[task] for task, row in enumerate(earlier)]
    return float(np.mean(gains)) if gains else None
