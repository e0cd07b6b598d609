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
    """(N, D) of unit features, so a mean's length also tells how far its images lie from it."""
    weights: np.ndarray
    """Images, where copies of one count once."""
    images: np.ndarray
    """As a user counts them: with the copies, and with those of a large task that were not sampled."""
    parts: np.ndarray
    first_tasks: np.ndarray
    last_tasks: np.ndarray

    @classmethod
    def of_rows(cls, rows: np.ndarray, task: int) -> "Cells":
        """One for each image. They are counted once it is known where they go."""
        ones, tasks = np.ones(len(rows), np.float32), np.full(len(rows), task)
        return cls(rows, ones, np.zeros(len(rows)), np.full(len(rows), NO_PART), tasks, tasks)

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, chosen: Any) -> "Cells":
        return Cells(*(array[chosen] for array in self.arrays().values()))

    def __add__(self, other: "Cells") -> "Cells":
        return Cells(*map(np.concatenate, zip(self.arrays().values(), other.arrays().values(), strict=True)))

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def pooled(self, labels: np.ndarray) -> "Cells":
        """One cell for each label, which are numbered without gaps."""
        weights = np.bincount(labels, self.weights).astype(np.float32)
        return Cells(
            means=sums_by(labels, self.means, self.weights / weights[labels]),
            weights=weights,
            images=np.bincount(labels, self.images),
            parts=_highest(labels, self.parts),
            first_tasks=-_highest(labels, -self.first_tasks),
            last_tasks=_highest(labels, self.last_tasks),
        )

    def in_parts(self, parts: np.ndarray) -> "Cells":
        return replace(self, parts=parts)

    @cached_property
    def spreads(self) -> np.ndarray:
        """The mean squared distance from each cell's images to its mean."""
        return np.maximum(1 - np.square(self.means).sum(axis=1), 0)

    @cached_property
    def middle(self) -> np.ndarray:
        return self.weights @ self.means / self.weights.sum()

    @property
    def whole_spread(self) -> float:
        """Of all the images around their middle."""
        return max(1 - float(self.middle @ self.middle), 1e-6)

    def distances_to(self, centres: np.ndarray) -> np.ndarray:
        """The mean squared distance from each cell's images to its own row of `centres`."""
        return np.square(self.means - centres).sum(axis=1) + self.spreads


def numbered(labels: np.ndarray) -> np.ndarray:
    """The same groups, counted from 0 without gaps. With several columns, each distinct row is a group."""
    return np.unique(labels, axis=0, return_inverse=True)[1].reshape(-1)


def sums_by(labels: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    members = csr_array((weights.astype(rows.dtype), (labels, np.arange(len(labels)))))
    return members @ rows


def squared_distances(points: np.ndarray) -> np.ndarray:
    """(N, N), with infinity from a point to itself."""
    centred = points - points.mean(axis=0)  # Near the origin, the three terms cancel less.
    distances = centred @ centred.T
    lengths = distances.diagonal().copy()
    distances *= -2
    distances += lengths
    distances += lengths[:, None]
    np.fill_diagonal(distances, np.inf)
    return np.maximum(distances, 0, out=distances)


def nearest_of(points: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """(N, up to `most`) each of several points' nearest others in order, and their squared distances."""
    distances, count = squared_distances(points), min(most, len(points) - 1)
    nearest = np.argpartition(distances, count - 1, axis=1)[:, :count]
    nearest = np.take_along_axis(nearest, np.take_along_axis(distances, nearest, 1).argsort(axis=1), 1)
    return nearest, np.take_along_axis(distances, nearest, 1)


def compressed(cells: Cells, count: int, sets: np.ndarray) -> np.ndarray:
    """The labels that pool the cells into so many, by Ward's rule. Cells stay apart if their `sets` or parts differ.

    One without a part may go with any. Each round joins many pairs that are each other's cheapest, so few are needed.
    """
    labels = np.arange(len(cells))
    while (excess := len(cells) - count) > 0:
        costs = squared_distances(cells.means)
        costs /= 1 / cells.weights + 1 / cells.weights[:, None]
        has_part = cells.parts != NO_PART
        costs[(sets != sets[:, None]) | ((cells.parts != cells.parts[:, None]) & has_part & has_part[:, None])] = np.inf
        everyone, partners, least = np.arange(len(cells)), costs.argmin(axis=1), costs.min(axis=1)
        pairs = everyone[(partners[partners] == everyone) & (everyone < partners) & np.isfinite(least)]
        if not len(pairs):
            break
        # A dear pair waits, because cheaper ones may appear among the cells that this round makes.
        cheap = np.count_nonzero(least[pairs] <= np.sort(least)[min(excess, len(cells) - 1)])
        pairs = pairs[np.argsort(least[pairs], kind="stable")][: np.clip(cheap, 1, excess)]
        everyone[partners[pairs]] = pairs
        joined = numbered(everyone)
        cells, sets, labels = cells.pooled(joined), _highest(joined, sets), joined[labels]
    return labels


def _highest(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    highest = np.full(labels.max() + 1, values.min())
    np.maximum.at(highest, labels, values)
    return highest
