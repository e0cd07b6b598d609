"""A model's predictions, stored so that a new metric needs no training.

A metric of clusters does not depend on the order of the images. So only the number of images of each class in each
cluster is kept, which stays small however many images there are. After a run's last task, each fold is counted apart.
"""

import base64
import zlib
from collections.abc import Callable, Sequence
from statistics import fmean

import numpy as np

from fbcc.evaluation.folds import FOLDS

Pair = tuple[np.ndarray, np.ndarray]
"""The cluster and the class of each image in a set that is scored as a whole."""
Metric = Callable[[np.ndarray, np.ndarray], float]
"""A function of each image's class and predicted cluster."""
COLUMNS = 4  # The set and the fold, the cluster, the class, and the number of images.
MAX_SETS = 2**16
"""The first column holds the set plus this many times the fold."""


def encode(array: np.ndarray, dtype: str = "<i4") -> str:
    """Return an array's values as compressed text."""
    return base64.b64encode(zlib.compress(array.astype(dtype).tobytes())).decode()


def decode(text: str, dtype: str = "<i4") -> np.ndarray:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), dtype)


def pack(pairs: Sequence[Pair], folds: Sequence[np.ndarray] = ()) -> str:
    """Encode the sets' contingency tables, or with the `folds` of each set's images, a table for each fold."""
    rows = []
    for index, (clusters, labels) in enumerate(pairs):
        shape = (FOLDS, clusters.max() + 1, labels.max() + 1)
        cells = np.ravel_multi_index((folds[index] if folds else 0 * labels, clusters, labels), shape)
        distinct, counts = np.unique(cells, return_counts=True)
        fold, cluster, label = np.unravel_index(distinct, shape)
        rows.append(np.stack([index + MAX_SETS * fold, cluster, label, counts]))
    return encode(np.concatenate(rows, axis=1))


def unpack(text: str, without_fold: int | None = None) -> list[Pair]:
    table = decode(text).reshape(COLUMNS, -1).astype(np.int64)
    first_column, clusters, labels = table[:-1].repeat(table[-1], axis=1)
    folds, sets = np.divmod(first_column, MAX_SETS)
    pairs = []
    for index in np.unique(sets):
        kept = (sets == index) & (folds != without_fold)
        kept = kept if kept.any() else sets == index
        pairs.append((clusters[kept], labels[kept]))
    return pairs


def apply_metric(metric: Metric, text: str, without_fold: int | None = None) -> float:
    """Return the mean of `metric` over the sets of packed predictions."""
    return fmean(float(metric(labels, clusters)) for clusters, labels in unpack(text, without_fold))
