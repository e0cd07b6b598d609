"""Finding the kinds among cells, with or without their number. docs/methods.md explains each step."""

from functools import cached_property

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import squareform
from scipy.special import rel_entr

from fbcc.assigners.memory.cells import Cells, nearest_of, numbered, squared_distances, sums_by
from fbcc.assigners.memory.gaps import gaps, joined_freely, least_real_gap, usual_spread
from fbcc.clustering.partition import k_means, spectral_partition

NEIGHBOURS, SMOOTHED_OVER = 30, 6
SOFTNESS = 0.25
"""A neighbour counts 1/e as much as the nearest if it is this share further away."""
CUTS, MOST_KINDS, REFINEMENTS = 36, 400, 3
MIXED, FINER = 0.2, 2.5
"""Loose groups whose neighbours often lie in others are mixtures of thin kinds. Past this, the cut gets finer."""
BRIDGE, LEAST_BRIDGE = 2, 1.3
"""Cells lie on one island if their images are within so many usual nearest distances, or this share of the spread."""


def islands(cells: Cells) -> np.ndarray:
    """Labels for sets of cells that lie far from all others. On real images, nearly all make one."""
    distances = squared_distances(cells.means)
    distances += cells.spreads
    distances += cells.spreads[:, None]
    within = np.where(cells.weights > 1, 2 * cells.spreads * cells.weights / np.maximum(cells.weights - 1, 1), np.inf)
    nearest = np.minimum(within, distances.min(axis=1))
    usual = np.quantile(nearest, 0.5, weights=cells.weights, method="inverted_cdf")
    bridge = max(BRIDGE * usual, LEAST_BRIDGE * cells.whole_spread)
    return connected_components(distances <= bridge, directed=False)[1].astype(np.int64)


def kinds(cells: Cells, fineness: float = 1.0) -> np.ndarray:
    """Each cell's kind, however many there are."""
    return _Tree(cells).kinds(fineness) if len(cells) > 1 else np.zeros(len(cells), np.int64)


def so_many_kinds(cells: Cells, count: int, seed: int) -> np.ndarray:
    """Exactly `count`, unless there are fewer cells."""
    if not 1 < count < len(cells):
        return np.arange(len(cells)) % count
    tree = _Tree(cells)
    unaided = tree.kinds(1.0)
    if unaided.max() + 1 == count:
        return unaided
    proposals = [
        joined_freely(cells, unaided, count=count),
        tree.cut(count),
        k_means(torch.from_numpy(cells.means), count, seed).numpy(),
        spectral_partition(torch.from_numpy(tree.nearest[:, : np.clip(len(cells) // 5, 1, 10)]), count, seed).numpy(),
    ]

    def merit(labels: np.ndarray) -> tuple[int, bool, float]:
        groups = cells.pooled(labels)
        return len(groups), bool(gaps(groups).min() > least_real_gap(groups)), tree.surprise(labels)

    return max(map(numbered, proposals), key=merit)


def purity(cells: Cells, labels: np.ndarray) -> float:
    """Among as many nearest images as an image's group has, the share that is in that group. It needs no labels.

    It is 1 for groups that lie well apart, and on real images it is close to the accuracy.
    """
    order = np.argsort(-(directions := _directions(cells)) @ directions.T, axis=1)
    weights, sizes = cells.weights[order], np.bincount(labels, cells.weights)[labels]
    counted = np.clip(sizes[:, None] - (weights.cumsum(axis=1) - weights), 0, weights)
    own = (counted * (labels[order] == labels[:, None])).sum(axis=1) - cells.weights
    others = sizes - cells.weights
    return (
        float(np.average(own / np.maximum(others, 1e-6), weights=cells.weights * (others > 0))) if others.any() else 1.0
    )


class _Tree:
    """Ward's tree of the cells, and the graph of their neighbours by which its cuts are judged."""

    def __init__(self, cells: Cells):
        self.cells, self.directions = cells, _directions(cells)
        self.nearest, self.near = nearest_of(self.directions, NEIGHBOURS)

    def kinds(self, fineness: float) -> np.ndarray:
        cells = self.cells
        labels = np.zeros(len(cells), np.int64)
        if len(cells) > 3:
            labels = self.cut(max(1, round(fineness * self._likeliest_count())))
        labels = numbered(np.stack([labels, islands(cells)], axis=1))
        return joined_freely(cells, labels, limit=least_real_gap(cells.pooled(labels)) / fineness)

    def _likeliest_count(self) -> float:
        counts = np.unique(np.geomspace(2, min(MOST_KINDS, len(self.cells) / 1.5), CUTS).round().astype(int))
        cuts = [self.cut(count) for count in counts]
        surprises = np.pad([self.surprise(labels) for labels in cuts], 1, mode="edge")
        best = np.convolve(surprises, [1, 2, 1], "valid").argmax()
        groups = self.cells.pooled(cuts[best])
        mixing = (1 - self._together(cuts[best])) * usual_spread(groups) / groups.whole_spread
        return min(counts[best] * max(1, mixing / MIXED) ** FINER, counts[-1])

    def cut(self, count: int) -> np.ndarray:
        """Refined by a few steps of k-means, as long as those empty no group."""
        points, labels = self._smoothed, numbered(fcluster(self._tree, count, "maxclust"))
        for _ in range(REFINEMENTS):
            refined = (points @ _unit(sums_by(labels, points, self.cells.weights)).T).argmax(axis=1)
            if len(np.unique(refined)) <= labels.max():
                break
            labels = refined
        return labels

    def surprise(self, labels: np.ndarray) -> float:
        """How unlikely it is by chance that so many neighbours stay together (Traag, Aldecoa and Delvenne, 2015)."""
        at_either_end = np.bincount(labels, self._links.sum(axis=1))
        at_either_end += np.bincount(labels[self.nearest].ravel(), self._links.ravel(), len(at_either_end))
        together, chance = min(self._together(labels), 1), min(np.square(at_either_end / 2).sum(), 1 - 1e-9)
        return float(rel_entr(together, chance) + rel_entr(1 - together, 1 - chance)) * np.sign(together - chance)

    def _together(self, labels: np.ndarray) -> float:
        return max(float(self._links[labels[self.nearest] == labels[:, None]].sum()), 1e-6)

    @cached_property
    def _links(self) -> np.ndarray:
        """The weight of each of `nearest`. They add up to 1."""
        near = self.near.astype(float) + 1e-6
        closeness = np.exp((1 - near / near[:, :1]) / SOFTNESS)
        return (
            closeness / closeness.sum(axis=1, keepdims=True) * (self.cells.weights / self.cells.weights.sum())[:, None]
        )

    @cached_property
    def _smoothed(self) -> np.ndarray:
        """Each cell moves to the mean of the few images nearest to it, which takes out some of their noise."""
        around = np.column_stack([np.arange(len(self.cells)), self.nearest[:, : SMOOTHED_OVER - 1]])
        weights = self.cells.weights[around]
        counted = np.clip(SMOOTHED_OVER - (weights.cumsum(axis=1) - weights), 0, weights)
        return _unit(np.einsum("nk,nkd->nd", counted, self.directions[around]))

    @cached_property
    def _tree(self) -> np.ndarray:
        return linkage(np.sqrt(squareform(squared_distances(self._smoothed), checks=False)), "ward")


def _directions(cells: Cells) -> np.ndarray:
    """What all the images share says nothing about which are alike."""
    return _unit(cells.means - cells.middle)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-9)
