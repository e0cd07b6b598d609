"""How different two groups of cells are, and joining those that differ least. Shapes: G groups."""

import numpy as np

from fbcc.assigners.memory.cells import Cells, numbered, squared_distances

BY_CHANCE = 1.6
"""A group's mean strays from its kind's by this many spreads over its size. It would be 1 for a random sample."""
PRIOR_IMAGES = 3
OF_WHOLE, OF_DIRECTIONS = 0.1, 10
"""A gap is real above this share of all the images' spread, and above a group's variance in so many directions."""


def gaps(groups: Cells) -> np.ndarray:
    """(G, G) the squared distances between their means, less what chance alone would give."""
    freedom = np.maximum(groups.weights - 1, 0)
    variances = (groups.spreads * groups.weights + PRIOR_IMAGES * usual_spread(groups)) / (freedom + PRIOR_IMAGES)
    chance = BY_CHANCE * variances / groups.weights
    return squared_distances(groups.means) - chance - chance[:, None]


def least_real_gap(groups: Cells) -> float:
    """In few dimensions even one kind can be cut into pieces that lie well apart."""
    return max(OF_WHOLE * groups.whole_spread, OF_DIRECTIONS * usual_spread(groups) / groups.means.shape[1])


def usual_spread(groups: Cells) -> float:
    """From a new image to the true mean of its group."""
    return float(groups.spreads @ groups.weights / max(np.maximum(groups.weights - 1, 0).sum(), 1))


def joined(groups: Cells, ease: np.ndarray, *, limit: float = np.inf, count: int = 1) -> np.ndarray:
    """Join the two with the least gap, again and again, until that is over `limit` or only `count` are left.

    A gap is first divided by its entry in the (G, G) `ease`, and 0 there forbids the join. Returns the new labels.
    """
    labels, ease = np.arange(len(groups)), ease.astype(float)
    while len(groups) > count:
        eased = np.where(ease > 0, gaps(groups) / np.where(ease > 0, ease, 1), np.inf)
        kept, other = sorted(np.unravel_index(eased.argmin(), eased.shape))
        if eased[kept, other] > limit or np.isinf(eased[kept, other]):
            break
        both = np.where(ease[[kept, other]].all(axis=0), ease[[kept, other]].max(axis=0), 0)
        ease[kept], ease[:, kept] = both, both
        ease = np.delete(np.delete(ease, other, 0), other, 1)
        step = numbered(np.where(np.arange(len(groups)) == other, kept, np.arange(len(groups))))
        groups, labels = groups.pooled(step), step[labels]
    return labels


def joined_freely(cells: Cells, labels: np.ndarray, *, limit: float = np.inf, count: int = 1) -> np.ndarray:
    groups = cells.pooled(labels)
    return joined(groups, np.ones((len(groups), len(groups))), limit=limit, count=count)[labels]
