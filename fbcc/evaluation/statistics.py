"""Means and their intervals, which cover both the seeds and the sample of images."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

ALPHA = 0.05
TIE_TOLERANCE = 1e-12


class Score(NamedTuple):
    """One run's value of a metric."""

    value: float
    without_folds: np.ndarray | None = None
    """The score without each fold of the images, if that is known. `folds.py` explains folds."""
    images: int | None = None
    """The number of images that it was measured on, if that is known."""


BySeed = Mapping[int, Score]


class Estimate(NamedTuple):
    mean: float
    margin: float | None
    """Half the width of the 95% Student's t interval; None for a single value."""
    n: int


class Noise(NamedTuple):
    """The two sources of chance in a mean over seeds, as variances."""

    seed: float
    """The variance between seeds. More seeds average it away."""
    images: float = 0.0
    """The variance that all seeds share, because they are scored on the same images. No number of seeds removes it."""
    image_freedom: int = 1
    """The degrees of freedom with which `images` was estimated."""
    least_seed: float = 0.0
    """The part of `seed` that the images explain. Few seeds can show less by chance, and are no surer for that."""

    @property
    def is_zero(self) -> bool:
        return self.standard_error(1) < TIE_TOLERANCE

    def standard_error(self, seeds: Any) -> Any:
        return np.sqrt(self.seed / seeds + self.images)

    def freedom(self, seeds: Any) -> Any:
        """Return the degrees of freedom of that standard error (Satterthwaite, 1946)."""
        if not self.images:
            return seeds - 1
        by_seeds = max(self.seed, self.least_seed) / seeds
        return (by_seeds + self.images) ** 2 / (by_seeds**2 / (seeds - 1) + self.images**2 / self.image_freedom)


def combine(scores: Sequence[Score], weights: Sequence[float]) -> Score:
    """Return a weighted sum of scores of one seed, such as a difference or a mean."""
    value = sum(weight * score.value for weight, score in zip(weights, scores, strict=True))
    folds = [score.without_folds for score in scores if score.without_folds is not None]
    if len(folds) < len(scores):
        return Score(value)
    return Score(value, np.dot(weights, folds), min(score.images or 0 for score in scores))


def measure_noise(scores: Sequence[Score]) -> Noise:
    """Measure the noise in two or more seeds' scores.

    What the images add to one seed alone is already in the variance between seeds. So only the covariance between
    different seeds is added, which counts each image as far as the seeds share it.
    """
    between_seeds = float(np.var([score.value for score in scores], ddof=1))
    if any(score.without_folds is None for score in scores):
        return Noise(between_seeds)
    folds = np.array([score.without_folds for score in scores], float)
    seeds, count = folds.shape
    deviations = folds - folds.mean(axis=1, keepdims=True)
    deviations *= np.sqrt((count - 1) / count)
    own = np.square(deviations).sum()
    shared = float((np.square(deviations.sum(axis=0)).sum() - own) / (seeds * (seeds - 1)))
    if shared < TIE_TOLERANCE:
        return Noise(between_seeds)
    freedom = max(1, min(count, scores[0].images or count) - 1)
    return Noise(between_seeds, shared, freedom, float(own / seeds - shared))


def estimate_mean(scores: Sequence[Score]) -> Estimate:
    n, margin = len(scores), None
    if n > 1:
        noise = measure_noise(scores)
        margin = float(
            stats.t.ppf(1 - ALPHA / 2, noise.freedom(n)) * np.sqrt(noise.seed + n * noise.images) / np.sqrt(n)
        )
    return Estimate(float(np.mean([score.value for score in scores])), margin, n)
