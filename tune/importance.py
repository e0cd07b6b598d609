"""Which settings explain the differences between a search's trials.

It is a forward regression. The setting that explains the scores most surely goes in first, and each further one only
if it explains more of the rest than chance would. With a dozen trials, forests and density estimates instead give much
of the credit to settings that do nothing.
"""

from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy import stats

from fbcc.evaluation.statistics import ALPHA, TIE

from .space import Dimension, Space
from .trials import Trial

FEWEST_TRIALS = 8
HIGHEST_POWER = 3
SPARE_TRIALS = 3
"""A fit must leave this many degrees of freedom to judge it by."""


class Importance(NamedTuple):
    shares: dict[str, float]
    """Of the explained variance, largest first. Empty if the trials cannot tell."""
    explained: float
    """The share of the scores' variance that these settings explain together."""


class _Step(NamedTuple):
    p: float
    key: str
    columns: np.ndarray
    unexplained: float


def importance(trials: list[Trial], space: Space, objective: str) -> Importance:
    scored = _scored(trials, objective)
    scores = np.array([score for _, score in scored])
    if len(scored) < FEWEST_TRIALS or np.ptp(scores) < TIE:
        return Importance({}, 0.0)
    shapes = {
        key: list(_shapes(dimension, [trial.chosen.get(key) for trial, _ in scored]))
        for key, dimension in space.dimensions.items()
    }
    columns = np.ones((len(scores), 1))
    total = unexplained = _unexplained(columns, scores)
    gains: dict[str, float] = {}
    while unexplained > TIE * total:
        steps = [_step(columns, key, shape, scores) for key in shapes if key not in gains for shape in shapes[key]]
        best = min(steps, key=lambda step: step.p, default=None)
        if best is None or best.p * len(steps) > ALPHA:
            break
        gains[best.key] = unexplained - best.unexplained
        columns, unexplained = best.columns, best.unexplained
    if not gains:
        return Importance({}, 0.0)
    shares = {key: gains.get(key, 0.0) / (total - unexplained) for key in shapes}
    return Importance(dict(sorted(shares.items(), key=lambda item: -item[1])), 1 - unexplained / total)


def _scored(trials: list[Trial], objective: str) -> list[tuple[Trial, float]]:
    """Without the pruned trials, a setting that ruins runs would seem not to matter.

    Each counts with its last score, plus what the complete trials gained or lost after that task.
    """
    complete = [(trial, trial.values[objective]) for trial in trials if trial.state == "complete"]
    pruned = []
    for trial in trials:
        if trial.state == "pruned":
            task, score = trial.early[-1]
            later = [final - early for other, final in complete for at, early in other.early if at == task]
            pruned += [(trial, score + fmean(later))] if later else []
    return complete + pruned


def _shapes(dimension: Dimension, values: list[object]) -> Iterator[np.ndarray]:
    """(trials, columns) for each way in which a setting might act. It is None in a trial that lacks it."""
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
    standard = np.where(is_set, (numbers - np.nanmean(numbers)) / np.nanstd(numbers), 0)
    for power in range(1, HIGHEST_POWER + 1):
        yield np.vander(standard, power + 1) * is_set[:, None]
    for threshold in np.unique(standard[is_set])[:-1]:
        yield np.column_stack([is_set, is_set & (standard > threshold)])


def _step(columns: np.ndarray, key: str, shape: np.ndarray, scores: np.ndarray) -> _Step:
    """An F-test of adding `shape` to the fit."""
    wider = np.column_stack([columns, shape])
    rank = np.linalg.matrix_rank(wider)
    added, spare = rank - np.linalg.matrix_rank(columns), len(scores) - rank
    before, after = _unexplained(columns, scores), _unexplained(wider, scores)
    if not added or spare < SPARE_TRIALS:
        return _Step(1.0, key, wider, after)
    ratio = (before - after) / added / (max(after, TIE * before) / spare)
    return _Step(float(stats.f.sf(ratio, added, spare)), key, wider, after)


def _unexplained(columns: np.ndarray, scores: np.ndarray) -> float:
    weights, *_ = np.linalg.lstsq(columns, scores)
    return float(np.square(scores - columns @ weights).sum())
