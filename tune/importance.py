"""The importance of each setting: how much of the differences between a search's trials it explains.

It is a forward regression. The setting that explains the scores most surely goes in first, and each further one only
if it explains more of the rest than chance would. With a dozen trials, forests and density estimates instead give much
of the credit to settings that do nothing.
"""

from collections.abc import Iterator, Mapping, Sequence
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
    confounded: Sequence[str] = ()
    """The settings that could be the cause in place of the first, because the sampler chose them along with it."""


class Fit(NamedTuple):
    design: np.ndarray
    """The orthonormal columns that have been fitted."""
    residuals: np.ndarray


Encodings = Mapping[str, list[np.ndarray]]


def compute_importance(trials: list[Trial], space: Space, objective: str) -> Importance:
    scored = _estimate_final_scores(trials, objective)
    scores = np.array([score for _, score in scored])
    if len(scored) < MIN_TRIALS or np.ptp(scores) < TIE_TOLERANCE:
        return Importance({}, 0.0)
    encodings = {
        key: list(_make_encodings(dimension, [dimension.read_value(trial.chosen) for trial, _ in scored]))
        for key, dimension in space.dimensions.items()
    }
    fit = mean_only = Fit(np.full((len(scores), 1), len(scores) ** -0.5), scores - scores.mean())
    total = np.square(fit.residuals).sum()
    gains: dict[str, float] = {}
    while step := _add_best(fit, {key: ways for key, ways in encodings.items() if key not in gains}):
        key, better = step
        gains[key] = float(np.square(fit.residuals - better.residuals).sum())
        fit = better
    if not gains:
        return Importance({}, 0.0)
    explained = sum(gains.values())
    shares = {key: gains.get(key, 0.0) / explained for key in encodings}
    ranked = dict(sorted(shares.items(), key=lambda item: -item[1]))
    leader = next(iter(ranked))
    confounded = [key for key in encodings if key not in gains and _can_replace(key, leader, mean_only, encodings)]
    return Importance(ranked, float(explained / total), confounded)


def _add_best(fit: Fit, encodings: Encodings) -> tuple[str, Fit] | None:
    """Return the setting that explains the residuals best, and the fit with it, unless that could be chance."""
    design, residuals = fit
    room = len(residuals) - design.shape[1] - MIN_DEGREES_OF_FREEDOM
    bases = [(key, _find_new_directions(design, way)) for key, ways in encodings.items() for way in ways]
    bases = [(key, basis) for key, basis in bases if 0 < basis.shape[1] <= room]
    if (found := find_effect(residuals, [basis for _, basis in bases])) is None:
        return None
    key = bases[found][0]
    basis = _choose_best_fit([basis for other, basis in bases if other == key], residuals, design.shape[1])
    return key, Fit(np.column_stack([design, basis]), residuals - basis @ (basis.T @ residuals))


def _can_replace(key: str, leader: str, mean_only: Fit, encodings: Encodings) -> bool:
    """Return whether a setting explains the scores by itself, and leaves the leader nothing clear to explain."""
    if not (alone := _add_best(mean_only, {key: encodings[key]})):
        return False
    step = _add_best(alone[1], {other: ways for other, ways in encodings.items() if other != key})
    return step is None or step[0] != leader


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
