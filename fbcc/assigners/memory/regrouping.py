"""Choosing each cell's new part and each part's destination, given the cells and the clusters as they are."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fbcc.assigners.base import Destinations, KnownCluster, Moves
from fbcc.assigners.memory.candidates import cluster_with_count, cluster_without_count
from fbcc.assigners.memory.cells import NO_PART, Cells, intersect_labels, renumber
from fbcc.assigners.memory.constraints import NONE, Groups, cluster_with_constraints, match_labels
from fbcc.basics.errors import BadInput
from fbcc.clustering.joining import JoiningRule

MAX_TYPICAL_DISTANCE = 1.25
"""A cell is pinned within this many spreads of its part's mean. Any other may turn out to be of another class."""


class CurrentClusters(NamedTuple):
    """The clusters and the parts, as they are before a regrouping."""

    clusters: Sequence[KnownCluster]
    part_count: int
    corrections: list[int]
    """The parts that are corrections."""
    correction_by_cell: np.ndarray
    """The correction that the model would now give each cell's images to, or NO_PART."""

    def to_indices(self, parts: np.ndarray) -> np.ndarray:
        """Return the index of each part's cluster, or NONE."""
        indices = np.full(self.part_count + 1, NONE)  # NO_PART finds the last.
        for index, cluster in enumerate(self.clusters):
            indices[list(cluster.parts)] = index
        return indices[parts]


class Regrouping(NamedTuple):
    cells: Cells
    """All the cells, in their new parts."""
    destinations: Destinations
    moves: Moves = ()


def regroup_cells(
    cells: Cells,
    current: CurrentClusters,
    rule: JoiningRule,
    seed: int,
    *,
    total: int | None = None,
    protect_counted: bool = True,
) -> Regrouping:
    """Cluster all the cells afresh, into `total` clusters if that is given.

    Clusters that a user has edited are protected. With `protect_counted`, so are those whose count a user gave.
    """
    protected = [
        index
        for index, cluster in enumerate(current.clusters)
        if cluster.is_edited or (cluster.counted and protect_counted) or rule.new_clusters is not None
    ]
    candidates = cluster_with_count(cells, total, seed) if total else cluster_without_count(cells, rule.fineness)
    pins = _pin_cells(cells, candidates, current, protected, only_typical=rule.new_clusters is None)
    free_count = rule.new_clusters if total is None else total - len(protected)
    max_total = len(protected) + np.count_nonzero(pins == NONE)
    if total and not len(protected) <= total <= max_total:
        message = f"the memory can give from {max(1, len(protected))} to {max_total} clusters, and not {total}"
        if protected:
            message += f". The {len(protected)} that you named, merged, split or corrected stay as they are"
        raise BadInput(message)
    labels, destinations = cluster_with_constraints(cells, candidates, pins, rule.fineness, free_count, seed)

    sizes = np.bincount(labels, cells.weights)
    is_rare = (destinations == NONE) & (sizes < rule.min_size) & (free_count is None)
    if is_rare.all() and not protected:
        is_rare[sizes.argmax()] = False
    needs_cluster = (destinations == NONE) & ~is_rare
    old_indices = current.to_indices(cells.parts)
    unprotected_indices = np.where(np.isin(old_indices, protected), NONE, old_indices)
    matches = match_labels(unprotected_indices, np.where(needs_cluster[labels], labels, NONE), cells.images + 1e-3)
    new_indices = itertools.count(len(current.clusters))
    for group in sorted(np.flatnonzero(needs_cluster).tolist(), key=lambda group: -sizes[group]):
        destinations[group] = matches[group] if group in matches else next(new_indices)
    return _number_parts(cells, Groups(labels, destinations), current)


def add_clusters(old_cells: Cells, task_cells: Cells, current: CurrentClusters, count: int, seed: int) -> Regrouping:
    """Cluster a task into `count` new clusters. Nothing that was learned earlier moves."""
    parts = current.part_count + cluster_with_count(task_cells, count, seed)
    destinations = {current.part_count + label: len(current.clusters) + label for label in range(count)}
    return Regrouping(old_cells + task_cells.with_parts(parts), destinations)


def split_cluster(cells: Cells, current: CurrentClusters, index: int, count: int, seed: int) -> Regrouping:
    """Split the cluster at `index` into `count`. The largest subcluster stays in it, with any corrections."""
    indices = current.to_indices(cells.parts)
    in_cluster = indices == index
    subclusters = cluster_with_count(cells[in_cluster], count, seed)
    if subclusters.max() + 1 < count:
        raise BadInput(f"the images of this cluster are too much alike to make {count} pieces")
    sizes = np.bincount(subclusters, cells.images[in_cluster])
    ranks = np.argsort(np.argsort(-sizes, kind="stable"))[subclusters]
    indices[in_cluster] = np.where(ranks == 0, index, len(current.clusters) + ranks - 1)
    labels = intersect_labels(indices, np.where(in_cluster, NO_PART, cells.parts))
    first_cells = np.unique(labels, return_index=True)[1]
    return _number_parts(cells, Groups(labels, indices[first_cells]), current)


def _pin_cells(
    cells: Cells, candidates: np.ndarray, current: CurrentClusters, protected: list[int], *, only_typical: bool
) -> np.ndarray:
    """Return the index of the cluster that must keep each cell, or NONE."""
    indices = current.to_indices(cells.parts)
    is_pinned = np.isin(indices, protected)
    if only_typical and is_pinned.any():
        parts = renumber(cells.parts)
        groups = cells.pool(parts)
        is_pinned &= cells.measure_distances(groups.means[parts]) <= MAX_TYPICAL_DISTANCE * groups.spreads[parts] + 1e-5
    pins = np.where(is_pinned, indices, NONE)

    # A correction has moved a whole class if it attracts most of a candidate. Otherwise it pins none of those cells.
    corrected = np.where(is_pinned, NONE, current.to_indices(current.correction_by_cell))
    pairs = intersect_labels(candidates, corrected)
    is_majority = np.bincount(pairs, cells.weights)[pairs] > np.bincount(candidates, cells.weights)[candidates] / 2
    return np.where((corrected != NONE) & is_majority, corrected, pins)


def _number_parts(cells: Cells, groups: Groups, current: CurrentClusters) -> Regrouping:
    """Give each group with a destination the number of the part that it continues, or one that has fallen free."""
    new_indices = groups.destinations[groups.labels]
    labels = np.where(new_indices == NONE, NONE, groups.labels)
    part_by_group = match_labels(cells.parts, labels, cells.weights)
    used_parts = {*current.corrections, *part_by_group.values()}
    unused_parts = (part for part in itertools.count() if part not in used_parts)
    for group in np.unique(labels[labels != NONE]).tolist():
        if group not in part_by_group:
            part_by_group[group] = next(unused_parts)
    fitted_parts = [part for part in range(current.part_count) if part not in current.corrections]
    destinations: dict[int, int | None] = dict.fromkeys(fitted_parts)
    destinations |= {part: int(groups.destinations[group]) for group, part in part_by_group.items()}
    parts = np.array([part_by_group.get(label, NO_PART) for label in labels.tolist()])
    moves = _count_moves(cells, current.to_indices(cells.parts), new_indices)
    return Regrouping(cells.with_parts(parts), destinations, moves)


def _count_moves(cells: Cells, old_indices: np.ndarray, new_indices: np.ndarray) -> Moves:
    has_moved = (old_indices != NONE) & (old_indices != new_indices)
    moves = []
    for old, new in sorted(set(zip(old_indices[has_moved].tolist(), new_indices[has_moved].tolist(), strict=True))):
        if images := round(cells.images[(old_indices == old) & (new_indices == new)].sum()):
            moves.append((old, None if new == NONE else new, images))
    return moves
