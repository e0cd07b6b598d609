"""Keeping a memory of cells small, counted, and in step with its covariance."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fbcc.assigners.memory.cells import NO_PART, Cells, compressed, numbered
from fbcc.assigners.memory.kinds import islands

MOST_CELLS = 2000
IMAGES_PER_CELL = 2.5
ROUNDING = 1e-6


def before_grouping(cells: Cells) -> np.ndarray:
    """The labels that pool a task's pictures with each other, and with the cells that are there."""
    return compressed(cells, _room_for(cells), islands(cells))


def after_grouping(cells: Cells) -> np.ndarray:
    """The labels that pool each part's cells. Those without a part stay apart, for as long as the cap allows."""
    alone = int(np.count_nonzero(cells.parts == NO_PART))
    labels = compressed(cells, min(MOST_CELLS, _room_for(cells) + alone), _part_or_itself(cells))
    if labels.max() < MOST_CELLS:
        return labels
    fewer = cells.pooled(labels)
    return compressed(fewer, MOST_CELLS, fewer.parts)[labels]


def counted(cells: Cells, arrivals: Mapping[int, int], task: int) -> Cells:
    """With the images that arrived in each part shared among its cells that the task reached."""
    weights, places = cells.weights * (cells.last_tasks == task), numbered(cells.parts)
    shares = weights / np.maximum(np.bincount(places, weights), ROUNDING)[places]
    return replace(cells, images=cells.images + shares * [arrivals.get(part, 0) for part in cells.parts.tolist()])


def covariance_after(covariance: np.ndarray, old: Cells, arrived: Cells, new: Cells) -> np.ndarray:
    """Within the parts of `new`, which holds the images of `old` and `arrived`. `covariance` was within those of `old`.

    However images are grouped, their second moment is the scatter within the groups plus the moment of the means.
    """
    moment = old.weights.sum() * covariance + _moment(by_part(old)) + _moment(arrived)
    return (moment - _moment(by_part(new))) / new.weights.sum() + ROUNDING * np.eye(len(covariance))


def by_part(cells: Cells) -> Cells:
    """One cell for each part, and those that have none."""
    return cells.pooled(numbered(_part_or_itself(cells))) if cells else cells


def _part_or_itself(cells: Cells) -> np.ndarray:
    return np.where(cells.parts == NO_PART, -1 - np.arange(len(cells)), cells.parts)


def _room_for(cells: Cells) -> int:
    return min(MOST_CELLS, math.ceil(cells.weights.sum() / IMAGES_PER_CELL))


def _moment(cells: Cells) -> np.ndarray:
    means = cells.means.astype(float)
    return means.T * cells.weights @ means
