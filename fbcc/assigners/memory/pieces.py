"""Grouping all cells afresh, while the clusters that a user has shaped keep what they hold.

Known clusters are named by their columns. Each function gives every cell a piece, and every piece its home.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array

from fbcc.assigners.memory.cells import Cells, numbered
from fbcc.assigners.memory.gaps import joined, least_real_gap
from fbcc.assigners.memory.kinds import so_many_kinds

NONE = -1
SAY = 0.25
"""A cluster that holds this share of a kind may take in the rest of it."""
WITHIN_A_KIND = 3
"""The gap to that rest may be this many times what would otherwise be real."""


class Pieces(NamedTuple):
    labels: np.ndarray
    """Each cell's piece, which will be one part."""
    owners: np.ndarray
    """Each piece's cluster, or NONE if no cluster holds it."""


def around_the_held(
    cells: Cells, kinds: np.ndarray, holders: np.ndarray, fineness: float, count: int | None, seed: int
) -> Pieces:
    """`holders` has the cluster that must keep each cell, or NONE. With a `count`, so many pieces have no owner."""
    is_held = holders != NONE
    kinds = _without_strays(cells, kinds, holders)
    if count and len(np.unique(kinds[~is_held])) < count and not is_held.all():
        kinds[~is_held] = kinds.max() + 1 + so_many_kinds(cells[~is_held], count, seed)
    labels = numbered(np.stack([kinds, holders], axis=1))
    first = np.unique(labels, return_index=True)[1]
    groups, owners, kind = cells.pooled(labels), holders[first], kinds[first]

    is_owned = owners != NONE
    ease = np.where(kind == kind[:, None], WITHIN_A_KIND, 1) * ~(is_owned & is_owned[:, None])
    if count is None:  # The kinds are as they should be, so only an owner may take in a piece.
        homes = joined(groups, ease * (is_owned | is_owned[:, None]), limit=least_real_gap(groups) / fineness)
    else:
        homes = joined(groups, ease, count=max(1, count + int(is_owned.sum())))
    new_owners = np.full(homes.max() + 1, NONE)
    new_owners[homes[is_owned]] = owners[is_owned]
    return Pieces(homes[labels], new_owners)


def _without_strays(cells: Cells, kinds: np.ndarray, holders: np.ndarray) -> np.ndarray:
    """A few held cells in another kind must not claim it. They go to the kind that has most of their part."""
    kinds, is_held = kinds.copy(), holders != NONE
    pairs = numbered(np.stack([kinds, holders], axis=1))
    has_a_say = np.bincount(pairs, cells.weights)[pairs] >= SAY * np.bincount(kinds, cells.weights)[kinds]
    for part in np.unique(cells.parts[is_held]):
        own = is_held & (cells.parts == part)
        kinds[own & ~has_a_say] = np.bincount(kinds[own], cells.weights[own]).argmax()
    return kinds


def heirs(before: np.ndarray, after: np.ndarray, weights: np.ndarray) -> dict[int, int]:
    """For each new group that has one, the old group that it succeeds. Labels may be NONE.

    An old group goes on in the new one that has the greatest part of it. Where several would, the largest does.
    """
    is_in_both = (before != NONE) & (after != NONE)
    if not is_in_both.any():
        return {}
    shared = coo_array((weights[is_in_both], (before[is_in_both], after[is_in_both]))).toarray()
    present = np.flatnonzero(shared.any(axis=1))
    smallest_first = present[np.argsort(shared[present].max(axis=1), kind="stable")]
    return {int(shared[old].argmax()): int(old) for old in smallest_first}
