"""Intervals and verdicts over seeds."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from scipy import stats

ALPHA = 0.05
TIE = 1e-12
POWER = 0.8
MOST_SEEDS = 1000
SIMULATIONS = 100_000

BySeed = Mapping[int, float]
Verdict = Literal["higher", "lower", "not distinguishable", "too few seeds", "equal", "same computation"]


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
    detectable: float | None = None
    """The smallest true difference that these seeds would have found four times in five."""
    seeds_needed: int | None = None
    """For an open verdict: how many would settle it if the difference is as seen. None if over MOST_SEEDS."""

    @property
    def clear(self) -> bool:
        return self.verdict in ("higher", "lower")

    @property
    def is_nil(self) -> bool:
        """Known to be zero, and not just too small to find."""
        return self.verdict in ("equal", "same computation")


Comparison = Literal["test", "count", "same computation"]
"""A `count` that is the same on every seed is exact, and two sides that are the `same computation` need no test."""


def estimate(values: Sequence[float]) -> Estimate:
    n = len(values)
    margin = float(stats.t.ppf(1 - ALPHA / 2, n - 1) * np.std(values, ddof=1) / np.sqrt(n)) if n > 1 else None
    return Estimate(float(np.mean(values)), margin, n)


def compare(
    pairs: Sequence[tuple[BySeed, BySeed]],
    looks: Sequence[int] = (),
    kinds: Sequence[Comparison] = (),
    earlier: int = 0,
) -> list[Difference]:
    """Each (rival, reference) difference over their common seeds: paired t-tests with Holm's correction.

    If no rival truly differs, the chance of any "higher" or "lower" in the list is at most ALPHA. A caller that
    may stop at a verdict gives every number of seeds at which it `looks`, and that then holds over all of them.
    It also holds over so many `earlier` comparisons on the same images, which are no longer in the list.
    """
    paired = [[rival[seed] - reference[seed] for seed in rival if seed in reference] for rival, reference in pairs]
    certain = {
        index: Difference(estimate(paired[index]), None, verdict)
        for index, kind in enumerate(kinds)
        if paired[index] and (verdict := _without_a_test(kind, *pairs[index]))
    }
    testable = [index for index, differences in enumerate(paired) if len(differences) > 1 and index not in certain]
    p_values = [_over_looks(_p_value(paired[index]), tuple(looks)) for index in testable]
    corrected = dict(zip(testable, holm([*p_values, *[1.0] * earlier]), strict=False))
    return [
        certain.get(index) or _difference(differences, corrected.get(index), len(testable) + earlier)
        for index, differences in enumerate(paired)
    ]


def _without_a_test(kind: Comparison, rival: BySeed, reference: BySeed) -> Verdict | None:
    if kind == "same computation":
        return kind
    sides = [list(rival.values()), list(reference.values())]
    if kind == "test" or any(len(values) < 2 or np.ptp(values) for values in sides):
        return None
    ours, theirs = (values[0] for values in sides)
    return "equal" if ours == theirs else "higher" if ours > theirs else "lower"


def _difference(differences: Sequence[float], p: float | None, comparisons: int) -> Difference:
    if p is None:
        return Difference(estimate(differences) if differences else None, None, "too few seeds")
    observed, seeds = estimate(differences), np.arange(len(differences), len(differences) + MOST_SEEDS)
    verdict: Verdict = "not distinguishable" if p >= ALPHA else "higher" if observed.mean > 0 else "lower"
    if np.ptp(differences) < TIE:  # The seeds say nothing about the noise.
        return Difference(observed, p, verdict)
    quantiles = stats.t.ppf(1 - ALPHA / 2 / comparisons, seeds - 1) + stats.t.ppf(POWER, seeds - 1)
    detectable = quantiles * np.std(differences, ddof=1) / np.sqrt(seeds)
    enough = seeds[(detectable < abs(observed.mean)) & (seeds > observed.n) & (seeds <= MOST_SEEDS)]
    return Difference(
        observed, p, verdict, float(detectable[0]), int(enough[0]) if p >= ALPHA and len(enough) else None
    )


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return corrected.clip(max=1).tolist()


def _p_value(differences: Sequence[float]) -> float:
    if np.ptp(differences) < TIE:
        # Accuracies are counts, so seeds can tie exactly. The t statistic is then undefined; use the sign test.
        return 1.0 if abs(differences[0]) < TIE else 2 * 0.5 ** len(differences)
    return float(stats.ttest_1samp(differences, 0).pvalue)


def _over_looks(p: float, looks: tuple[int, ...]) -> float:
    """The chance that equal variants reach `p` at any of the looks (Pocock, 1977)."""
    if len(looks) < 2:
        return p
    simulated = (1 + np.searchsorted(_smallest_by_chance(looks), p, side="right")) / (1 + SIMULATIONS)
    return float(np.clip(simulated, p, len(looks) * p))


@cache
def _smallest_by_chance(looks: tuple[int, ...]) -> np.ndarray:
    """Sorted: the smallest p over the looks, in each simulated comparison of equal variants."""
    random, smallest = np.random.default_rng(0), np.ones(SIMULATIONS)
    total, squares = np.zeros((2, SIMULATIONS))
    for n in range(1, max(looks) + 1):
        drawn = random.normal(size=SIMULATIONS)
        total, squares = total + drawn, squares + drawn**2
        if n in looks:
            t = total / np.sqrt((n * squares - total**2) / (n - 1))
            smallest = np.minimum(smallest, 2 * stats.t.sf(abs(t), n - 1))
    return np.sort(smallest)
