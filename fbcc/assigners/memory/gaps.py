"""Measuring how different two groups of cells are, and merging those that differ least. Shapes: G groups."""

import numpy as np

from fbcc.assigners.memory.cells import Cells, renumber, squared_distances

CHANCE_FACTOR = 1.6
"""How far a group's mean strays from its class's, in spreads over its size. It would be 1 for a random sample."""
PRIOR_IMAGES = 3
MIN_GAP_SHARE, MIN_GAP_DIRECTIONS = 0.1, 10
"""A gap is real above this share of the total spread, and above a group's variance in this many directions."""


def measure_gaps(groups: Cells) -> np.ndarray:
    """Return the (G, G) squared distances between the groups' means, less what chance alone would give."""
    degrees_of_freedom = np.maximum(groups.weights - 1, 0)
    scatters = groups.spreads * groups.weights + PRIOR_IMAGES * pooled_spread(groups)
    variances = scatters / (degrees_of_freedom + PRIOR_IMAGES)
    chance = CHANCE_FACTOR * variances / groups.weights
    return squared_distances(groups.means) - chance - chance[:, None]


def min_real_gap(groups: Cells) -> float:
    """Return the gap above which groups differ. In few dimensions, even halves of one class can lie well apart."""
    width = groups.means.shape[1]
    return max(MIN_GAP_SHARE * groups.total_spread, MIN_GAP_DIRECTIONS * pooled_spread(groups) / width)


def pooled_spread(groups: Cells) -> float:
    """Return the expected squared distance from a new image to the true mean of its group."""
    return float(groups.spreads @ groups.weights / max(np.maximum(groups.weights - 1, 0).sum(), 1))


def merge_groups(groups: Cells, merge_weights: np.ndarray, *, max_gap: float = np.inf, count: int = 1) -> np.ndarray:
    """Merge the two groups with the least gap, until that is over `max_gap` or only `count` are left.

    A gap is first divided by its entry in the (G, G) `merge_weights`, and 0 there forbids the merge. Returns each
    group's new label.
    """
    labels = np.arange(len(groups))
    weights = merge_weights.astype(float)
    while len(groups) > count:
        gaps = np.where(weights > 0, measure_gaps(groups) / np.where(weights > 0, weights, 1), np.inf)
        first, second = sorted(np.unravel_index(gaps.argmin(), gaps.shape))
        if gaps[first, second] > max_gap or np.isinf(gaps[first, second]):
            break
        pair_weights = weights[[first, second]]
        weights[first] = weights[:, first] = np.where(pair_weights.all(axis=0), pair_weights.max(axis=0), 0)
        weights = np.delete(np.delete(weights, second, 0), second, 1)
        positions = np.arange(len(groups))
        merged = renumber(np.where(positions == second, first, positions))
        groups, labels = groups.pool(merged), merged[labels]
    return labels


def merge_labels(cells: Cells, labels: np.ndarray, *, max_gap: float = np.inf, count: int = 1) -> np.ndarray:
    """Return the cells' labels after `merge_groups`, with every merge allowed."""
    groups = cells.pool(labels)
    return merge_groups(groups, np.ones((len(groups), len(groups))), max_gap=max_gap, count=count)[labels]
