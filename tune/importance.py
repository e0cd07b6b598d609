"""The importance of each setting: how much of the differences between a search's trials it explains.

It is a forward regression. The setting that explains the scores most surely goes in first, and each further one only
if it explains more of the rest than chance would. With a dozen trials, forests and density estimates instead give much
of the credit to settings that do nothing.
"""

from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

import numpy as np

from fbcc.evaluation.statistics import TIE_TOLERANCE
from fbcc.evaluation.verdicts import find_effect

from .space import Dimension, Space
from .trials import Trial

MIN_TRIALS = 8
MAX_DEGREE, MAX_THRESHOLDS = 3, 30
MIN_TRIALS_ON_A_SIDE = 3
"""The trials that must lie on each side of a threshold, so that one or two collapsed runs make none."""
MIN_DEGREES_OF_FREEDOM = 3
"""The degrees of freedom that a fit must leave to judge it by."""


class Importance(NamedTuple):
    shares: dict[str, float]
    """Each setting's share of the explained variance, largest first. It is empty if the trials cannot tell."""
    explained: float
    """The share of the scores' variance that these settings explain together."""


def compute_importance(trials: list[Trial], space: Space, objective: str) -> Importance:
    scored = _estimate_final_scores(trials, objective)
    scores = np.array([score for _, score in scored])
    if len(scored) < MIN_TRIALS or np.ptp(scores) < TIE_TOLERANCE:
        return Importance({}, 0.0)
    encodings = {
        key: list(_make_encodings(dimension, [dimension.read_value(trial.chosen) for trial, _ in scored]))
        for key, dimension in space.dimensions.items()
    }
    design = np.full((len(scores), 1), len(scores) ** -0.5)  # Its columns stay orthonormal.
    residuals = scores - scores.mean()
    total = np.square(residuals).sum()
    gains: dict[str, float] = {}
    while np.square(residuals).sum() > TIE_TOLERANCE * total:
        bases = [
            (key, _find_new_directions(design, encoding))
            for key in encodings
            if key not in gains
            for encoding in encodings[key]
        ]
        room = len(scores) - design.shape[1] - MIN_DEGREES_OF_FREEDOM
        bases = [(key, basis) for key, basis in bases if 0 < basis.shape[1] <= room]
        if (found := find_effect(residuals, [basis for _, basis in bases])) is None:
            break
        key = bases[found][0]
        basis = _choose_best_fit([basis for other, basis in bases if other == key], residuals, design.shape[1])
        fitted = basis @ (basis.T @ residuals)
        gains[key] = float(np.square(fitted).sum())
        design, residuals = np.column_stack([design, basis]), residuals - fitted
    if not gains:
        return Importance({}, 0.0)
    explained = sum(gains.values())
    shares = {key: gains.get(key, 0.0) / explained for key in encodings}
    return Importance(dict(sorted(shares.items(), key=lambda item: -item[1])), float(explained / total))


def _estimate_final_scores(trials: list[Trial], objective: str) -> list[tuple[Trial, float]]:
    """Return the complete and pruned trials' scores. Without the pruned, a setting that ruins runs would seem idle.

    A pruned trial counts with its last score, plus what the complete trials gained or lost after that task.
    """
    complete = [(trial, trial.values[objective]) for trial in trials if trial.state == "complete"]
    pruned = []
    for trial in trials:
        if trial.state == "pruned":
            last_task, score = trial.early[-1]
            gains = [final - early for other, final in complete for task, early in other.early if task == last_task]
            if gains:
                pruned.append((trial, score + fmean(gains)))
    return complete + pruned


def _make_encodings(dimension: Dimension, values: list[object]) -> Iterator[np.ndarray]:
    """Yield a (trials, columns) matrix for each way in which a setting might act. A trial that lacks it has None."""
    texts = np.array(list(map(repr, values)))
    yield texts[:, None] == np.unique(texts)
    if not all(value is None or type(value) in (int, float) for value in values):
        return
    numbers = np.array(values, float)
    if dimension.kind == "log":
        numbers = np.log(np.where(numbers > 0, numbers, np.nan))
    is_set = np.isfinite(numbers)
    if len(np.unique(numbers[is_set])) < 3:
        return
    standardised = np.where(is_set, (numbers - np.nanmean(numbers)) / np.nanstd(numbers), 0)
    for degree in range(1, MAX_DEGREE + 1):
        yield np.vander(standardised, degree + 1) * is_set[:, None]
    ordered = np.sort(standardised[is_set])
    thresholds = np.unique(ordered[MIN_TRIALS_ON_A_SIDE - 1 :])
    thresholds = thresholds[thresholds < ordered[-MIN_TRIALS_ON_A_SIDE]]
    for threshold in thresholds[:: 1 + len(thresholds) // MAX_THRESHOLDS]:
        yield np.column_stack([is_set, is_set & (standardised > threshold)])


def _find_new_directions(design: np.ndarray, encoding: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of what `encoding` adds to the design matrix."""
    directions, lengths, _ = np.linalg.svd(encoding - design @ (design.T @ encoding), full_matrices=False)
    return directions[:, lengths > 1e-8]


def _choose_best_fit(bases: list[np.ndarray], residuals: np.ndarray, columns: int) -> np.ndarray:
    """Return the basis that leaves the least variance for each remaining degree of freedom."""

    def measure_left(basis: np.ndarray) -> float:
        left = np.square(residuals - basis @ (basis.T @ residuals)).sum()
        return left / (len(residuals) - columns - basis.shape[1])

    return min(bases, key=measure_left)
