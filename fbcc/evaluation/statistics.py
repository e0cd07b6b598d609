"""Intervals and verdicts over seeds."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy import stats

ALPHA = 0.05

BySeed = Mapping[int, float]
Verdict = Literal["higher", "lower", "not distinguishable", "too few seeds"]


class Estimate(NamedTuple):
    mean: float
    margin: float | None
    """Half the width of the 95% Student's t interval; None for a single value."""
    n: int


class Difference(NamedTuple):
    estimate: Estimate | None
    """Over the seeds that both sides finished. Its interval is not corrected for multiplicity."""
    p: float | None
    """Two-sided, and corrected."""
    verdict: Verdict


def estimate(values: Sequence[float]) -> Estimate:
    n = len(values)
    margin = float(stats.t.ppf(1 - ALPHA / 2, n - 1) * np.std(values, ddof=1) / np.sqrt(n)) if n > 1 else None
    return Estimate(float(np.mean(values)), margin, n)


def compare(pairs: Sequence[tuple[BySeed, BySeed]]) -> list[Difference]:
    """Each (rival, reference) difference over their common seeds: paired t-tests with Holm's correction.

    If no rival truly differs, the chance of any "higher" or "lower" in the list is at most ALPHA.
    """
    paired = [[rival[seed] - reference[seed] for seed in rival if seed in reference] for rival, reference in pairs]
    testable = [index for index, differences in enumerate(paired) if len(differences) > 1]
    corrected = dict(zip(testable, holm([_p_value(paired[index]) for index in testable]), strict=True))
    found = []
    for index, differences in enumerate(paired):
        p = corrected.get(index)
        verdict: Verdict = "too few seeds" if p is None else "not distinguishable"
        if p is not None and p < ALPHA:
            verdict = "higher" if np.mean(differences) > 0 else "lower"
        found.append(Difference(estimate(differences) if differences else None, p, verdict))
    return found


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return corrected.clip(max=1).tolist()


def _p_value(differences: Sequence[float]) -> float:
    if np.ptp(differences) < 1e-12:
        # Accuracies are counts, so seeds can tie exactly. The t statistic is then undefined; use the sign test.
        return 1.0 if abs(differences[0]) < 1e-12 else 2 * 0.5 ** len(differences)
    return float(stats.ttest_1samp(differences, 0).pvalue)
