"""From a memory's cells and the clusters as they are, to each cell's new part and each part's cluster."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fbcc.assigners.base import KnownCluster, Regrouping
from fbcc.assigners.memory.cells import NO_PART, Cells, numbered
from fbcc.assigners.memory.kinds import kinds, so_many_kinds
from fbcc.assigners.memory.pieces import NONE, Pieces, around_the_held, heirs
from fbcc.basics.errors import BadInput
from fbcc.clustering.joining import Rule

TYPICAL = 1.25
"""A cluster holds on to the cells within so many usual distances. Any other may turn out to be of another kind."""


class Known(NamedTuple):
    clusters: Sequence[KnownCluster]
    parts: int
    """How many the assigner has."""
    corrections: list[int]
    taken_by: np.ndarray
    """For each cell, the correction that the model would now give its images to, or NO_PART."""

    def columns_of(self, parts: np.ndarray) -> np.ndarray:
        columns = np.full(self.parts + 1, NONE)  # NO_PART finds the last.
        for column, cluster in enumerate(self.clusters):
            columns[list(cluster.parts)] = column
        return columns[parts]


def regrouped(
    cells: Cells, known: Known, rule: Rule, seed: int, *, in_all: int | None = None, afresh: bool = False
) -> Regrouping:
    """With `in_all`, into so many clusters. Unless `afresh`, those whose number a user gave are kept too."""
    kept = [
        column
        for column, cluster in enumerate(known.clusters)
        if cluster.is_shaped or (cluster.counted and not afresh) or rule.new is not None
    ]
    found = so_many_kinds(cells, in_all, seed) if in_all else kinds(cells, rule.fineness)
    holders = _holders(cells, found, known, kept, only_typical=rule.new is None)
    free = rule.new if in_all is None else in_all - len(kept)
    most = len(kept) + np.count_nonzero(holders == NONE)
    if in_all and not len(kept) <= in_all <= most:
        reason = f". The {len(kept)} that you named, merged, split or corrected stay as they are" if kept else ""
        raise BadInput(f"the memory can give from {max(1, len(kept))} to {most} clusters, and not {in_all}{reason}")
    pieces = around_the_held(cells, found, holders, rule.fineness, free, seed)

    sizes = np.bincount(pieces.labels, cells.weights)
    is_rare = (pieces.owners == NONE) & (sizes < rule.smallest) & (free is None)
    if is_rare.all() and not kept:
        is_rare[sizes.argmax()] = False
    is_free = (pieces.owners == NONE) & ~is_rare
    before = known.columns_of(cells.parts)
    free_before = np.where(np.isin(before, kept), NONE, before)
    inherited = heirs(free_before, np.where(is_free[pieces.labels], pieces.labels, NONE), cells.images + 1e-3)
    new_columns = itertools.count(len(known.clusters))
    owners = pieces.owners.copy()
    for piece in sorted(np.flatnonzero(is_free).tolist(), key=lambda piece: -sizes[piece]):
        owners[piece] = inherited[piece] if piece in inherited else next(new_columns)
    return _with_parts(cells, Pieces(pieces.labels, owners), known)


def with_new_clusters(old: Cells, pictures: Cells, known: Known, count: int, seed: int) -> Regrouping:
    """For a task of so many kinds, all of them new. Nothing that was learned earlier moves."""
    cells = old + pictures.in_parts(known.parts + so_many_kinds(pictures, count, seed))
    homes = {known.parts + place: len(known.clusters) + place for place in range(count)}
    return Regrouping(cells, homes, is_counted=True)


def split(cells: Cells, known: Known, column: int, count: int, seed: int) -> Regrouping:
    """The largest piece stays in the cluster, with any corrections."""
    before = known.columns_of(cells.parts)
    own = before == column
    found = so_many_kinds(cells[own], count, seed)
    if found.max() + 1 < count:
        raise BadInput(f"the images of this cluster are too much alike to make {count} pieces")
    ranks = np.argsort(np.argsort(-np.bincount(found, cells.images[own]), kind="stable"))[found]
    columns = before.copy()
    columns[own] = np.where(ranks == 0, column, len(known.clusters) + ranks - 1)
    labels = numbered(np.stack([columns, np.where(own, NO_PART, cells.parts)], axis=1))
    return _with_parts(cells, Pieces(labels, columns[np.unique(labels, return_index=True)[1]]), known)


def _holders(cells: Cells, found: np.ndarray, known: Known, kept: list[int], *, only_typical: bool) -> np.ndarray:
    """The cluster that must keep each cell, or NONE."""
    columns = known.columns_of(cells.parts)
    is_held = np.isin(columns, kept)
    if only_typical and is_held.any():
        parts = numbered(cells.parts)
        groups = cells.pooled(parts)
        is_held &= cells.distances_to(groups.means[parts]) <= TYPICAL * groups.spreads[parts] + 1e-5
    holders = np.where(is_held, columns, NONE)

    # A correction has moved a whole kind if it takes most of it. Then it holds that kind, and otherwise none of it.
    taken = np.where(is_held, NONE, known.columns_of(known.taken_by))
    pairs = numbered(np.stack([found, taken], axis=1))
    takes_most = np.bincount(pairs, cells.weights)[pairs] > np.bincount(found, cells.weights)[found] / 2
    return np.where((taken != NONE) & takes_most, taken, holders)


def _with_parts(cells: Cells, pieces: Pieces, known: Known) -> Regrouping:
    """A piece keeps the number of the part that it succeeds, or takes one that has fallen free."""
    labels = np.where(pieces.owners[pieces.labels] == NONE, NONE, pieces.labels)
    numbers = heirs(cells.parts, labels, cells.weights)
    unused = (number for number in itertools.count() if number not in {*known.corrections, *numbers.values()})
    for piece in np.unique(labels[labels != NONE]).tolist():
        if piece not in numbers:
            numbers[piece] = next(unused)
    homes: dict[int, int | None] = {part: None for part in range(known.parts) if part not in known.corrections}
    homes |= {part: int(pieces.owners[piece]) for piece, part in numbers.items()}
    parts = np.array([numbers.get(label, NO_PART) for label in labels.tolist()])

    before, after = known.columns_of(cells.parts), pieces.owners[pieces.labels]
    has_moved = (before != NONE) & (before != after)
    pairs = sorted(set(zip(before[has_moved].tolist(), after[has_moved].tolist(), strict=True)))
    moves = [
        (old, None if new == NONE else new, cells.images[(before == old) & (after == new)].sum()) for old, new in pairs
    ]
    return Regrouping(
        cells.in_parts(parts), homes, [(old, new, round(images)) for old, new, images in moves if round(images)]
    )
