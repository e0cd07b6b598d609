"""How much a score depends on the sample of images, by the jackknife (Quenouille, 1956).

A data set's images are dealt into *folds*, in the same way for every run. Each score is computed again without each
fold in turn. The more those values differ, the more another sample of images would have changed the score.
"""

from typing import NamedTuple

import numpy as np

from fbcc.data.stream import Sample

FOLDS = 41
"""The number of folds. It is prime, so that data in a regular order, such as every fourth image, fills them all."""


class TaskScore(NamedTuple):
    value: float
    without_folds: np.ndarray
    """The (FOLDS,) values that it has without each fold."""


def get_folds(sample: Sample) -> np.ndarray:
    """Return the fold of each image."""
    return (sample.ids.indices if sample.ids else np.arange(len(sample.inputs))) % FOLDS


def average(values: np.ndarray, folds: np.ndarray) -> TaskScore:
    """Return the mean of the images' values."""
    themselves = np.arange(len(values))[:, None]
    return TaskScore(float(values.mean()), average_pairs_without_folds(values[:, None], themselves, folds))


def average_pairs_without_folds(
    values: np.ndarray, partners: np.ndarray, folds: np.ndarray, images: slice = slice(None)
) -> np.ndarray:
    """Average the (N, K) values of `images` and their `partners` without each fold. A pair leaves with either image."""
    second = folds[partners[images]]
    first = np.broadcast_to(folds[images, None], second.shape)
    values, is_across = values[images].astype(float), first != second
    left_out = np.concatenate([first.ravel(), second[is_across]])
    sums = values.sum() - np.bincount(left_out, np.concatenate([values.ravel(), values[is_across]]), FOLDS)
    counts = values.size - np.bincount(left_out, minlength=FOLDS)
    return np.where(counts > 0, sums / counts.clip(1), values.mean())
