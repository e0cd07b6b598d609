"""Near-copies of one picture, such as the frames of a burst. They must count once, or each burst would be a kind."""

from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fbcc.assigners.memory.cells import Cells, nearest_of
from fbcc.assigners.memory.gaps import usual_spread

LARGEST_BURST = 32
JUMP = 4
"""Other pictures are at least this many times as far from a burst as its frames are from each other, when squared."""
NEAR, SAME = 0.2, 1e-4
"""Of the spread of all the images: the most that the frames of a burst differ, and that any number of copies do."""
RELATED = 1.2
"""A burst has another picture this near, which is a cosine of 0.4."""
FEWEST_PICTURES, PICTURES_PER_FRAME = 10, 1.5


def without_copies(images: Cells, remembered: Cells, fewest: int) -> tuple[Cells, np.ndarray]:
    """One cell for each picture, and each image's cell. Copies stay apart if fewer than `fewest` would be left."""
    labels = _families(images, remembered) if len(images) > 1 else np.zeros(1, np.int64)
    if labels.max() + 1 < fewest:
        return images, np.arange(len(images))
    pictures = images.pooled(labels)
    means = pictures.means / np.linalg.norm(pictures.means, axis=1, keepdims=True)
    return replace(pictures, means=means, weights=np.ones(len(means), np.float32)), labels


def _families(images: Cells, remembered: Cells) -> np.ndarray:
    """A burst looks like a small, tight kind. Remembered kinds tell the two apart, or else their number does."""
    whole_spread, knows_kinds = (remembered + images).whole_spread, bool((remembered.weights > 1).any())
    widest = NEAR * whole_spread
    if knows_kinds:
        widest = min(widest, 2 * usual_spread(remembered) / JUMP)
    nearest, near = nearest_of(images.means, LARGEST_BURST)
    inside, outside = near[:, :-1], near[:, 1:]
    ends_a_burst = (outside > JUMP * inside) & (inside < widest) & ((outside < RELATED) | knows_kinds)
    of_copies = SAME * whole_spread + 1e-6
    reach = np.where(ends_a_burst, inside, 0).max(axis=1, initial=of_copies)
    if knows_kinds:  # A whole batch may be one burst.
        reach[near[:, -1] < widest] = widest

    bursts = _linked(nearest, near <= reach[:, None])
    frames = np.bincount(bursts)
    if knows_kinds or len(frames) >= max(FEWEST_PICTURES, PICTURES_PER_FRAME * np.median(frames)):
        return bursts
    return _linked(nearest, near <= of_copies)


def _linked(nearest: np.ndarray, is_linked: np.ndarray) -> np.ndarray:
    rows, ranks = np.nonzero(is_linked)
    links = coo_array((np.ones(len(rows)), (rows, nearest[rows, ranks])), shape=(len(nearest), len(nearest)))
    return connected_components(links, directed=False)[1].astype(np.int64)
