"""The importance of each setting: how much of the differences between a search's trials it explains.

It is a forward regression. The setting that explains the scores most surely goes in first, and each further one only
if it explains more of the rest than chance would. With a dozen trials, forests and density estimates instead give much
of the credit to settings that do nothing.
"""

from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy import stats

from fbcc.evaluation.statistics import ALPHA, TIE_TOLERANCE

from .space import Dimension, Space
from .trials import Trial

MIN_TRIALS = 8
MAX_DEGREE = 3
MIN_DEGREES_OF_FREEDOM = 3
"""The degrees of freedom that a fit must leave to judge it by."""


class Importance(NamedTuple):
    shares: dict[str, float]
    """Each setting's share of the explained variance, largest first. It is empty if the trials cannot tell."""
    explained: float
    """The share of the scores' variance that these settings explain together."""


class _Step(NamedTuple):
    p: float
    key: str
    design: np.ndarray
    residual: float


def compute_importance(trials: list[Trial], space: Space, objective: str) -> Importance:
    scored = _estimate_final_scores(trials, objective)
    scores = np.array([score for _, score in scored])
    if len(scored) < MIN_TRIALS or np.ptp(scores) < TIE_TOLERANCE:
        return Importance({}, 0.0)
    encodings = {
        key: list(_make_encodings(dimension, [trial.chosen.get(key) for trial, _ in scored]))
        for key, dimension in space.dimensions.items()
    }
    design = np.ones((len(scores), 1))
    total = residual = _residual_sum_of_squares(design, scores)
    gains: dict[str, float] = {}
    while residual > TIE_TOLERANCE * total:
        remaining = [key for key in encodings if key not in gains]
        steps = [_test_step(design, key, encoding, scores) for key in remaining for encoding in encodings[key]]
        best = min(steps, key=lambda step: step.p, default=None)
        if best is None or best.p * len(steps) > ALPHA:
            break
        gains[best.key] = residual - best.residual
        design, residual = best.design, best.residual
    if not gains:
        return Importance({}, 0.0)
    shares = {key: gains.get(key, 0.0) / (total - residual) for key in encodings}
    return Importance(dict(sorted(shares.items(), key=lambda item: -item[1])), 1 - residual / total)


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
    for threshold in np.unique(standardised[is_set])[:-1]:
        yield np.column_stack([is_set, is_set & (standardised > threshold)])


def _test_step(design: np.ndarray, key: str, encoding: np.ndarray, scores: np.ndarray) -> _Step:
    """Run an F-test of adding `encoding` to the design matrix."""
    wider = np.column_stack([design, encoding])
    rank = np.linalg.matrix_rank(wider)
    added, freedom = rank - np.linalg.matrix_rank(design), len(scores) - rank
    before, after = _residual_sum_of_squares(design, scores), _residual_sum_of_squares(wider, scores)
    if not added or freedom < MIN_DEGREES_OF_FREEDOM:
        return _Step(1.0, key, wider, after)
    f_statistic = (before - after) / added / (max(after, TIE_TOLERANCE * before) / freedom)
    return _Step(float(stats.f.sf(f_statistic, added, freedom)), key, wider, after)


def _residual_sum_of_squares(design: np.ndarray, scores: np.ndarray) -> float:
    weights, *_ = np.linalg.lstsq(design, scores)
    return float(np.square(scores - design @ weights).sum())
