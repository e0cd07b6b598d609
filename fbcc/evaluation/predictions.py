"""A model's predictions, stored so that a new metric needs no training.

A metric of clusters does not depend on the order of the images. So only the number of images of each class in each
cluster is kept, which stays small however many images there are.
"""

import base64
import zlib
from collections.abc import Callable, Sequence
from statistics import fmean

import numpy as np

Pair = tuple[np.ndarray, np.ndarray]
"""The cluster and the class of each image in a set that is scored as a whole."""
Metric = Callable[[np.ndarray, np.ndarray], float]
"""A function of each image's class and predicted cluster."""
COLUMNS = 4  # The set, the cluster, the class, and the number of images.


def pack(pairs: Sequence[Pair]) -> str:
    """Encode the sets' contingency tables as compressed text."""
    rows = []
    for index, (clusters, labels) in enumerate(pairs):
        classes = labels.max() + 1
        codes, counts = np.unique(clusters * classes + labels, return_counts=True)
        rows.append(np.stack([np.full_like(codes, index), codes // classes, codes % classes, counts]))
    table = np.concatenate(rows, axis=1).astype("<i4")
    return base64.b64encode(zlib.compress(table.tobytes())).decode()


def unpack(text: str) -> list[Pair]:
    table = np.frombuffer(zlib.decompress(base64.b64decode(text)), "<i4").reshape(COLUMNS, -1).astype(np.int64)
    sets, clusters, labels = table[:-1].repeat(table[-1], axis=1)
    return [(clusters[sets == index], labels[sets == index]) for index in np.unique(sets)]


def apply_metric(metric: Metric, text: str) -> float:
    """Return the mean of `metric` over the sets of packed predictions."""
    return fmean(float(metric(labels, clusters)) for clusters, labels in unpack(text))
