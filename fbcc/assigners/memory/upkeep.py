"""Keeping a memory of cells small, its counts of images right, and its covariance in step."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fbcc.assigners.memory.candidates import find_islands
from fbcc.assigners.memory.cells import NO_PART, Cells, plan_ward_pooling, renumber

MAX_CELLS = 2000
IMAGES_PER_CELL = 2.5
EPSILON = 1e-6


def plan_pooling_by_island(cells: Cells) -> np.ndarray:
    """Return the labels that pool a task's cells with each other and with the old ones, before they are clustered."""
    return plan_ward_pooling(cells, _count_allowed_cells(cells), find_islands(cells))


def plan_pooling_by_part(cells: Cells) -> np.ndarray:
    """Return the labels that pool cells within each part. Those without one stay apart, as long as the cap allows."""
    without_part = int(np.count_nonzero(cells.parts == NO_PART))
    count = min(MAX_CELLS, _count_allowed_cells(cells) + without_part)
    labels = plan_ward_pooling(cells, count, _label_by_part(cells))
    if labels.max() < MAX_CELLS:
        return labels
    pooled = cells.pool(labels)
    return plan_ward_pooling(pooled, MAX_CELLS, pooled.parts)[labels]


def add_counts(cells: Cells, images_by_part: Mapping[int, int], task: int) -> Cells:
    """Distribute each part's new images over those of its cells that the task reached."""
    weights = cells.weights * (cells.last_tasks == task)
    labels = renumber(cells.parts)
    shares = weights / np.maximum(np.bincount(labels, weights), EPSILON)[labels]
    part_images = [images_by_part.get(part, 0) for part in cells.parts.tolist()]
    return replace(cells, images=cells.images + shares * part_images)


def update_covariance(covariance: np.ndarray, old_cells: Cells, task_cells: Cells, new_cells: Cells) -> np.ndarray:
    """Return the covariance within the parts of `new_cells`, given that within the parts of `old_cells`.

    `new_cells` holds the images of `old_cells` and `task_cells`. However images are divided into groups, their second
    moment is the scatter within the groups plus the moment of the means.
    """
    moment = old_cells.weights.sum() * covariance + _second_moment(pool_by_part(old_cells)) + _second_moment(task_cells)
    scatter = moment - _second_moment(pool_by_part(new_cells))
    return scatter / new_cells.weights.sum() + EPSILON * np.eye(len(covariance))


def pool_by_part(cells: Cells) -> Cells:
    """Return one cell for each part, and the cells that have none."""
    return cells.pool(renumber(_label_by_part(cells))) if cells else cells


def _label_by_part(cells: Cells) -> np.ndarray:
    """Label each cell by its part. One without a part gets a label of its own."""
    return np.where(cells.parts == NO_PART, -1 - np.arange(len(cells)), cells.parts)


def _count_allowed_cells(cells: Cells) -> int:
    return min(MAX_CELLS, math.ceil(cells.weights.sum() / IMAGES_PER_CELL))


def _second_moment(cells: Cells) -> np.ndarray:
    means = cells.means.astype(float)
    return means.T * cells.weights @ means
