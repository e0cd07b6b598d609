"""Turning candidates into parts, while each pinned cell stays in its cluster, and matching new groups to old ones."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array

from fbcc.assigners.memory.candidates import cluster_with_count
from fbcc.assigners.memory.cells import Cells, intersect_labels
from fbcc.assigners.memory.gaps import merge_groups, min_real_gap

NONE = -1
"""The value that stands for no cluster or no group in an array."""
MIN_PINNED_SHARE = 0.25
"""The share of a candidate that must be pinned to a cluster before that cluster may take in the rest."""
SAME_CANDIDATE_WEIGHT = 3
"""The gap to that rest may be this many times what would otherwise be real."""


class Groups(NamedTuple):
    labels: np.ndarray
    """Each cell's group, which will be one part."""
    destinations: np.ndarray
    """Each group's cluster index, or NONE."""


def cluster_with_constraints(
    cells: Cells, candidates: np.ndarray, pins: np.ndarray, fineness: float, count: int | None, seed: int
) -> Groups:
    """Divide and merge the candidates so that no group has cells that are pinned to different clusters.

    `pins` has the index of the cluster to which each cell is pinned, or NONE. Only pinned groups get a destination.
    With a `count`, that many groups are not pinned.
    """
    is_free = pins == NONE
    candidates = _move_stray_pins(cells, candidates, pins)
    if count and len(np.unique(candidates[is_free])) < count and is_free.any():
        candidates[is_free] = candidates.max() + 1 + cluster_with_count(cells[is_free], count, seed)
    labels = intersect_labels(candidates, pins)
    groups = cells.pool(labels)
    first_cells = np.unique(labels, return_index=True)[1]
    group_pins, group_candidates = pins[first_cells], candidates[first_cells]

    is_pinned = group_pins != NONE
    merge_weights = np.where(group_candidates == group_candidates[:, None], SAME_CANDIDATE_WEIGHT, 1)
    merge_weights[is_pinned & is_pinned[:, None]] = 0
    if count is None:  # The candidates are as they should be, so only a pinned group may take in another.
        merge_weights[~is_pinned & ~is_pinned[:, None]] = 0
        merged = merge_groups(groups, merge_weights, max_gap=min_real_gap(groups) / fineness)
    else:
        merged = merge_groups(groups, merge_weights, count=max(1, count + int(is_pinned.sum())))
    destinations = np.full(merged.max() + 1, NONE)
    destinations[merged[is_pinned]] = group_pins[is_pinned]
    return Groups(merged[labels], destinations)


def _move_stray_pins(cells: Cells, candidates: np.ndarray, pins: np.ndarray) -> np.ndarray:
    """Move pinned cells that are too few to claim their candidate into the one that has most of their part."""
    candidates = candidates.copy()
    is_pinned = pins != NONE
    pairs = intersect_labels(candidates, pins)
    candidate_weights = np.bincount(candidates, cells.weights)[candidates]
    is_stray = np.bincount(pairs, cells.weights)[pairs] < MIN_PINNED_SHARE * candidate_weights
    for part in np.unique(cells.parts[is_pinned]):
        in_part = is_pinned & (cells.parts == part)
        candidates[in_part & is_stray] = np.bincount(candidates[in_part], cells.weights[in_part]).argmax()
    return candidates


def match_labels(before: np.ndarray, after: np.ndarray, weights: np.ndarray) -> dict[int, int]:
    """Return the old label that each new one continues, where there is one. Labels may be NONE.

    An old group goes on in the new one that has the greatest share of it. Where several would, the largest does.
    """
    is_in_both = (before != NONE) & (after != NONE)
    if not is_in_both.any():
        return {}
    overlaps = coo_array((weights[is_in_both], (before[is_in_both], after[is_in_both]))).toarray()
    old_labels = np.flatnonzero(overlaps.any(axis=1))
    smallest_first = old_labels[np.argsort(overlaps[old_labels].max(axis=1), kind="stable")]
    return {int(overlaps[old].argmax()): int(old) for old in smallest_first}
