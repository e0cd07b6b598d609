"""Clustering cells without regard to known clusters, with or without a count. docs/methods.md explains each step."""

from functools import cached_property

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import squareform
from scipy.special import rel_entr

from fbcc.assigners.memory.cells import (
    Cells,
    find_neighbours,
    intersect_labels,
    renumber,
    squared_distances,
    sum_by_label,
)
from fbcc.assigners.memory.gaps import measure_gaps, merge_labels, min_real_gap, pooled_spread
from fbcc.clustering.partition import k_means, spectral_partition

NEIGHBOURS, SMOOTHING_IMAGES = 30, 6
SOFTNESS = 0.25
"""A neighbour counts 1/e as much as the nearest if it is this share further away."""
CUTS, MAX_CANDIDATES, REFINEMENTS = 36, 400, 3
MAX_MIXING, MIXING_EXPONENT = 0.2, 2.5
"""Loose groups whose neighbours often lie in others are mixtures of small classes. Past this, the cut gets finer."""
ISLAND_LINK, MIN_ISLAND_LINK = 2, 1.3
"""Cells share an island if their images are within this many median nearest distances, or this many total spreads."""


def find_islands(cells: Cells) -> np.ndarray:
    """Return each cell's island. On real images, nearly all cells lie on one."""
    distances = squared_distances(cells.means)
    distances += cells.spreads
    distances += cells.spreads[:, None]
    within = np.where(cells.weights > 1, 2 * cells.spreads * cells.weights / np.maximum(cells.weights - 1, 1), np.inf)
    nearest = np.minimum(within, distances.min(axis=1))
    median_nearest = np.quantile(nearest, 0.5, weights=cells.weights, method="inverted_cdf")
    max_link = max(ISLAND_LINK * median_nearest, MIN_ISLAND_LINK * cells.total_spread)
    return connected_components(distances <= max_link, directed=False)[1].astype(np.int64)


def cluster_without_count(cells: Cells, fineness: float = 1.0) -> np.ndarray:
    """Return each cell's candidate, however many there are."""
    return _WardTree(cells).cluster(fineness) if len(cells) > 1 else np.zeros(len(cells), np.int64)


def cluster_with_count(cells: Cells, count: int, seed: int) -> np.ndarray:
    """Return each cell's candidate. There are exactly `count`, unless there are fewer cells."""
    if not 1 < count < len(cells):
        return np.arange(len(cells)) % count
    tree = _WardTree(cells)
    without_count = tree.cluster(1.0)
    if without_count.max() + 1 == count:
        return without_count
    neighbours = tree.neighbours[:, : np.clip(len(cells) // 5, 1, 10)]
    proposals = [
        merge_labels(cells, without_count, count=count),
        tree.cut(count),
        k_means(torch.from_numpy(cells.means), count, seed).numpy(),
        spectral_partition(torch.from_numpy(neighbours), count, seed).numpy(),
    ]

    def rank(labels: np.ndarray) -> tuple[int, bool, float]:
        groups = cells.pool(labels)
        return len(groups), bool(measure_gaps(groups).min() > min_real_gap(groups)), tree.surprise(labels)

    return max(map(renumber, proposals), key=rank)


def neighbour_purity(cells: Cells, labels: np.ndarray) -> float:
    """Return the share of an image's nearest images that are in its group, among as many as that group has.

    It needs no true labels. It is 1 for groups that lie well apart, and on real images it is close to the accuracy.
    """
    directions = _to_directions(cells)
    order = np.argsort(-directions @ directions.T, axis=1)
    group_sizes = np.bincount(labels, cells.weights)[labels]
    weights = _limit_weights(cells.weights[order], group_sizes[:, None])
    neighbours_in_group = (weights * (labels[order] == labels[:, None])).sum(axis=1) - cells.weights
    neighbours = group_sizes - cells.weights
    if not neighbours.any():
        return 1.0
    shares = neighbours_in_group / np.maximum(neighbours, 1e-6)
    return float(np.average(shares, weights=cells.weights * (neighbours > 0)))


def agreement_with_regrouping(cells: Cells, labels: np.ndarray) -> float:
    """Return the share of images that keep their group when all are grouped afresh, into as many groups.

    Ward's tree and k-means each give an opinion. The lower one counts, since the groups may come from the other.
    """
    labels = renumber(labels)
    count = labels.max() + 1
    if not 1 < count < len(cells):
        return 1.0
    shares = []
    for regrouped in (_WardTree(cells).cut(count), k_means(torch.from_numpy(cells.means), count, seed=0).numpy()):
        shared = sum_by_label(labels, np.eye(count)[renumber(regrouped)], cells.weights)
        shares.append(shared[linear_sum_assignment(shared, maximize=True)].sum() / shared.sum())
    return float(min(shares))


class _WardTree:
    """Ward's tree of the cells, and the graph of their neighbours by which its cuts are judged."""

    def __init__(self, cells: Cells):
        self.cells = cells
        self.directions = _to_directions(cells)
        self.neighbours, self.distances = find_neighbours(self.directions, NEIGHBOURS)

    def cluster(self, fineness: float) -> np.ndarray:
        cells = self.cells
        labels = np.zeros(len(cells), np.int64)
        if len(cells) > 3:
            labels = self.cut(max(1, round(fineness * self._estimate_count())))
        labels = intersect_labels(labels, find_islands(cells))
        return merge_labels(cells, labels, max_gap=min_real_gap(cells.pool(labels)) / fineness)

    def _estimate_count(self) -> float:
        counts = np.unique(np.geomspace(2, min(MAX_CANDIDATES, len(self.cells) / 1.5), CUTS).round().astype(int))
        cuts = [self.cut(count) for count in counts]
        surprises = np.pad([self.surprise(labels) for labels in cuts], 1, mode="edge")
        best = np.convolve(surprises, [1, 2, 1], "valid").argmax()
        groups = self.cells.pool(cuts[best])
        mixing = (1 - self._sum_links_within(cuts[best])) * pooled_spread(groups) / groups.total_spread
        return min(counts[best] * max(1, mixing / MAX_MIXING) ** MIXING_EXPONENT, counts[-1])

    def cut(self, count: int) -> np.ndarray:
        """Cut the tree into `count` groups, and refine them by a few steps of k-means, as long as those empty none."""
        points = self._smoothed_directions
        labels = renumber(fcluster(self._linkage, count, "maxclust"))
        for _ in range(REFINEMENTS):
            centres = _normalise(sum_by_label(labels, points, self.cells.weights))
            refined = (points @ centres.T).argmax(axis=1)
            if len(np.unique(refined)) <= labels.max():
                break
            labels = refined
        return labels

    def surprise(self, labels: np.ndarray) -> float:
        """Return how unlikely by chance it is that so many neighbours stay together.

        This is the asymptotical surprise of Traag, Aldecoa and Delvenne (2015).
        """
        degrees = np.bincount(labels, self._link_weights.sum(axis=1))
        degrees += np.bincount(labels[self.neighbours].ravel(), self._link_weights.ravel(), len(degrees))
        within = min(self._sum_links_within(labels), 1)
        chance = min(np.square(degrees / 2).sum(), 1 - 1e-9)
        return float(rel_entr(within, chance) + rel_entr(1 - within, 1 - chance)) * np.sign(within - chance)

    def _sum_links_within(self, labels: np.ndarray) -> float:
        return max(float(self._link_weights[labels[self.neighbours] == labels[:, None]].sum()), 1e-6)

    @cached_property
    def _link_weights(self) -> np.ndarray:
        """The weight of the link to each of `neighbours`. All of them add up to 1."""
        distances = self.distances.astype(float) + 1e-6
        closeness = np.exp((1 - distances / distances[:, :1]) / SOFTNESS)
        cell_shares = self.cells.weights / self.cells.weights.sum()
        return closeness / closeness.sum(axis=1, keepdims=True) * cell_shares[:, None]

    @cached_property
    def _smoothed_directions(self) -> np.ndarray:
        """The mean of the few images nearest to each cell, which has less noise than the cell's own."""
        nearest = np.column_stack([np.arange(len(self.cells)), self.neighbours[:, : SMOOTHING_IMAGES - 1]])
        weights = _limit_weights(self.cells.weights[nearest], SMOOTHING_IMAGES)
        return _normalise(np.einsum("nk,nkd->nd", weights, self.directions[nearest]))

    @cached_property
    def _linkage(self) -> np.ndarray:
        return linkage(np.sqrt(squareform(squared_distances(self._smoothed_directions), checks=False)), "ward")


def _limit_weights(weights: np.ndarray, total: np.ndarray | int) -> np.ndarray:
    """Keep each row's weights, from its start, until they add up to `total`."""
    return np.clip(total - (weights.cumsum(axis=1) - weights), 0, weights)


def _to_directions(cells: Cells) -> np.ndarray:
    """Centre and normalise the means. What all the images share says nothing about which are alike."""
    return _normalise(cells.means - cells.total_mean)


def _normalise(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-9)
