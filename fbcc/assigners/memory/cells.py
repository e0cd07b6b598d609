"""Cells: a few look-alike images each, of which only the mean and the number are kept. Shapes: N cells, D features."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

NO_PART = -1


@dataclass(frozen=True)
class Cells:
    means: np.ndarray
    """The (N, D) means of unit features. A mean's length therefore also tells how far its images lie from it."""
    weights: np.ndarray
    """The number of images in each cell, where near-duplicates count once."""
    images: np.ndarray
    """The number as a user counts it: with near-duplicates, and with a large task's images that were not sampled."""
    parts: np.ndarray
    first_tasks: np.ndarray
    last_tasks: np.ndarray

    @classmethod
    def from_rows(cls, rows: np.ndarray, task: int) -> "Cells":
        """Make one cell for each row. Their `images` stay 0 until it is known where they go."""
        weights, tasks = np.ones(len(rows), np.float32), np.full(len(rows), task)
        return cls(rows, weights, np.zeros(len(rows)), np.full(len(rows), NO_PART), tasks, tasks)

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, selection: Any) -> "Cells":
        return Cells(*(array[selection] for array in self.to_arrays().values()))

    def __add__(self, other: "Cells") -> "Cells":
        return Cells(*map(np.concatenate, zip(self.to_arrays().values(), other.to_arrays().values(), strict=True)))

    def select_placed(self) -> "Cells":
        """Return the cells that belong to a part."""
        return self[self.parts != NO_PART]

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def pool(self, labels: np.ndarray) -> "Cells":
        """Return one cell for each label. The labels must be consecutive from 0."""
        weights = np.bincount(labels, self.weights).astype(np.float32)
        return Cells(
            means=sum_by_label(labels, self.means, self.weights / weights[labels]),
            weights=weights,
            images=np.bincount(labels, self.images),
            parts=_max_by_label(labels, self.parts),
            first_tasks=-_max_by_label(labels, -self.first_tasks),
            last_tasks=_max_by_label(labels, self.last_tasks),
        )

    def with_parts(self, parts: np.ndarray) -> "Cells":
        return replace(self, parts=parts)

    @cached_property
    def spreads(self) -> np.ndarray:
        """The mean squared distance from each cell's images to its mean."""
        return np.maximum(1 - np.square(self.means).sum(axis=1), 0)

    @cached_property
    def total_mean(self) -> np.ndarray:
        return self.weights @ self.means / self.weights.sum()

    @property
    def total_spread(self) -> float:
        """The spread of all the images around `total_mean`."""
        return max(1 - float(self.total_mean @ self.total_mean), 1e-6)

    def measure_distances(self, centres: np.ndarray) -> np.ndarray:
        """Return the mean squared distance from each cell's images to its own row of `centres`."""
        return np.square(self.means - centres).sum(axis=1) + self.spreads


def renumber(labels: np.ndarray) -> np.ndarray:
    """Return labels for the same groups that are consecutive from 0. In a matrix, each distinct row is a group."""
    return np.unique(labels, axis=0, return_inverse=True)[1].reshape(-1)


def intersect_labels(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return consecutive labels that two cells share only if they share both their `first` and their `second`."""
    return renumber(np.stack([first, second], axis=1))


def sum_by_label(labels: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    members = csr_array((weights.astype(rows.dtype), (labels, np.arange(len(labels)))))
    return members @ rows


def squared_distances(points: np.ndarray) -> np.ndarray:
    """Return the (N, N) squared distances, with infinity from a point to itself."""
    centred = points - points.mean(axis=0)  # Near the origin, the three terms cancel less.
    distances = centred @ centred.T
    squared_lengths = distances.diagonal().copy()
    distances *= -2
    distances += squared_lengths
    distances += squared_lengths[:, None]
    np.fill_diagonal(distances, np.inf)
    return np.maximum(distances, 0, out=distances)


def find_neighbours(points: np.ndarray, max_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each of several points' nearest others in order, and their squared distances, as (N, <= `max_count`)."""
    distances = squared_distances(points)
    count = min(max_count, len(points) - 1)
    neighbours = np.argpartition(distances, count - 1, axis=1)[:, :count]
    order = np.take_along_axis(distances, neighbours, 1).argsort(axis=1)
    neighbours = np.take_along_axis(neighbours, order, 1)
    return neighbours, np.take_along_axis(distances, neighbours, 1)


def plan_ward_pooling(cells: Cells, count: int, blocks: np.ndarray) -> np.ndarray:
    """Return the labels that pool the cells into `count` by Ward's rule, and never across `blocks` or parts.

    A cell without a part may go with any. Each round merges many pairs that are each other's cheapest, so few rounds
    are needed.
    """
    labels = np.arange(len(cells))
    while (excess := len(cells) - count) > 0:
        costs = squared_distances(cells.means)
        costs /= 1 / cells.weights + 1 / cells.weights[:, None]
        has_part = cells.parts != NO_PART
        parts_differ = (cells.parts != cells.parts[:, None]) & has_part & has_part[:, None]
        costs[(blocks != blocks[:, None]) | parts_differ] = np.inf
        partners, min_costs = costs.argmin(axis=1), costs.min(axis=1)
        positions = np.arange(len(cells))
        # A pair is named by its first cell.
        pairs = positions[(partners[partners] == positions) & (positions < partners) & np.isfinite(min_costs)]
        if not len(pairs):
            break
        # A costly pair waits, because cheaper ones may appear among the cells that this round makes.
        cheap_count = np.count_nonzero(min_costs[pairs] <= np.sort(min_costs)[min(excess, len(cells) - 1)])
        pairs = pairs[np.argsort(min_costs[pairs], kind="stable")][: np.clip(cheap_count, 1, excess)]
        positions[partners[pairs]] = pairs
        merged = renumber(positions)
        cells, blocks, labels = cells.pool(merged), _max_by_label(merged, blocks), merged[labels]
    return labels


def _max_by_label(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    maxima = np.full(labels.max() + 1, values.min())
    np.maximum.at(maxima, labels, values)
    return maxima
