"""Near-duplicates of one image, such as the frames of a burst. They must count once, or each burst would be a cluster.

All distances are squared.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fbcc.assigners.memory.cells import Cells, find_neighbours
from fbcc.assigners.memory.gaps import pooled_spread

MAX_BURST_SIZE = 32
MIN_JUMP = 4
"""The least ratio of the distance from a burst to other images and the distance between its frames."""
MAX_FRAME_DISTANCE, MAX_COPY_DISTANCE = 0.2, 1e-4
"""The most that the frames of a burst differ, and that any number of copies do, as shares of the total spread."""
MAX_RELATED_DISTANCE = 1.2
"""The distance within which a burst has another image. It is a cosine of 0.4."""
MIN_BURSTS, MIN_BURSTS_PER_FRAME = 10, 1.5


def pool_duplicates(images: Cells, old_cells: Cells, min_cells: int) -> tuple[Cells, np.ndarray]:
    """Return one cell for each set of near-duplicates, and each image's cell.

    Nothing is pooled if fewer than `min_cells` would be left.
    """
    labels = _label_duplicates(images, old_cells) if len(images) > 1 else np.zeros(1, np.int64)
    if labels.max() + 1 < min_cells:
        return images, np.arange(len(images))
    pooled = images.pool(labels)
    means = pooled.means / np.linalg.norm(pooled.means, axis=1, keepdims=True)
    return replace(pooled, means=means, weights=np.ones(len(means), np.float32)), labels


def _label_duplicates(images: Cells, old_cells: Cells) -> np.ndarray:
    """Label the bursts. One looks like a small, tight class: the old cells tell them apart, or else their number."""
    total_spread = (old_cells + images).total_spread
    knows_class_spread = bool((old_cells.weights > 1).any())
    frame_limit = MAX_FRAME_DISTANCE * total_spread
    if knows_class_spread:
        frame_limit = min(frame_limit, 2 * pooled_spread(old_cells) / MIN_JUMP)
    neighbours, distances = find_neighbours(images.means, MAX_BURST_SIZE)
    inside, outside = distances[:, :-1], distances[:, 1:]
    is_jump = (outside > MIN_JUMP * inside) & (inside < frame_limit)
    ends_burst = is_jump & ((outside < MAX_RELATED_DISTANCE) | knows_class_spread)
    copy_limit = MAX_COPY_DISTANCE * total_spread + 1e-6
    limits = np.where(ends_burst, inside, 0).max(axis=1, initial=copy_limit)
    if knows_class_spread:  # A whole batch may be one burst.
        limits[distances[:, -1] < frame_limit] = frame_limit

    bursts = _label_components(neighbours, distances <= limits[:, None])
    burst_sizes = np.bincount(bursts)
    if knows_class_spread or len(burst_sizes) >= max(MIN_BURSTS, MIN_BURSTS_PER_FRAME * np.median(burst_sizes)):
        return bursts
    return _label_components(neighbours, distances <= copy_limit)


def _label_components(neighbours: np.ndarray, is_linked: np.ndarray) -> np.ndarray:
    images, ranks = np.nonzero(is_linked)
    count = len(neighbours)
    links = coo_array((np.ones(len(images)), (images, neighbours[images, ranks])), shape=(count, count))
    return connected_components(links, directed=False)[1].astype(np.int64)
