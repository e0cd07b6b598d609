"""The array `views` in a user's file of features. It is checked only when a run asks for views."""

from typing import Any, NamedTuple

import numpy as np

from fbcc.basics.errors import BadInput
from fbcc.basics.wording import abbreviate_list
from fbcc.data import embeddings
from fbcc.data.augment import AugmentSettings
from fbcc.data.inputs import Offset

MIN_COMPARED, MAX_COMPARED = 100, 2000
"""The numbers of rows on which it is checked that the views are in the rows' order."""
MIN_STANDARD_ERRORS = 3


class GivenViews(NamedTuple):
    source: str
    array: Any
    """The (views, images, width) array, or None if the file has none."""
    rows_shape: tuple[int, int]
    """The (images, width) of the file's features."""

    def read(self, indices: np.ndarray, rows: np.ndarray, settings: AugmentSettings, offset: Offset) -> np.ndarray:
        """Return the (M, views, width) unit views of the file's M rows at `indices`, which are `rows` as read."""
        count, width = settings.views_per_image, self.rows_shape[1]
        self._require_shape(count, f"augment.views={count}" if settings.views else "augment.whiten=true")
        flat = np.asarray(self.array)[:count, indices].swapaxes(0, 1).reshape(-1, width)
        is_valid = embeddings.are_valid(flat, width).reshape(-1, count).all(axis=1)
        if not is_valid.all():
            damaged = abbreviate_list([f"row {index}" for index in indices[~is_valid]])
            raise BadInput(f"`views` of {self.source} is all zeros, or not finite, for rows that train: {damaged}")
        views = embeddings.normalise(embeddings.normalise(flat), offset).reshape(-1, count, width)
        if len(rows) >= MIN_COMPARED and not all(_are_paired(rows, views[:, number]) for number in range(count)):
            raise BadInput(
                f"`views` of {self.source} does not match its features: a view is no more like its own row than like "
                "any other. Save both in the same order, and from the same network"
            )
        return views

    def _require_shape(self, count: int, setting: str) -> None:
        needed = f"(views, {self.rows_shape[0]}, {self.rows_shape[1]})"
        if self.array is None:
            raise BadInput(
                f"{setting} needs views, and {self.source} has none. Give the images instead, "
                f"or add an array `views` in the shape {needed}, or turn that setting off"
            )
        if np.shape(self.array)[1:] != self.rows_shape:
            raise BadInput(f"`views` of {self.source} has the shape {np.shape(self.array)}, and must have {needed}")
        if len(self.array) < count:
            raise BadInput(f"{setting} asks for more views than the {len(self.array)} in {self.source}")


def _are_paired(rows: np.ndarray, views: np.ndarray) -> bool:
    """Return whether rows and views correlate. Every direction counts alike, so that strong views hide no match."""
    step = 1 + len(rows) // MAX_COMPARED
    rows, views = (points[::step] - points[::step].mean(axis=0) for points in (rows, views))
    scatter = rows.T @ rows + views.T @ views
    ridge = 0.01 * scatter.diagonal().mean() + embeddings.TINY
    products = (rows * np.linalg.solve(scatter + ridge * np.eye(len(scatter)), views.T).T).sum(axis=1)
    return bool(products.mean() >= MIN_STANDARD_ERRORS * products.std() / np.sqrt(len(products)))
