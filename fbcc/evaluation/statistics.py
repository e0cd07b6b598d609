"""Intervals and verdicts over seeds."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from scipy import stats

ALPHA = 0.05
TIE_TOLERANCE = 1e-12
POWER = 0.8
MAX_SEEDS = 1000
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
    """The mean difference over the seeds that both sides finished. Its interval is not corrected for multiplicity."""
    p: float | None
    """The two-sided p-value, corrected for multiplicity."""
    verdict: Verdict
    detectable: float | None = None
    """The smallest true difference that these seeds would have found four times in five."""
    seeds_needed: int | None = None
    """The seeds that would settle an open verdict if the difference is as seen. None if over MAX_SEEDS."""

    @property
    def is_significant(self) -> bool:
        return self.verdict in ("higher", "lower")

    @property
    def is_zero(self) -> bool:
        """Whether the difference is known to be zero, and is not just too small to find."""
        return self.verdict in ("equal", "same computation")


Comparison = Literal["test", "count", "same computation"]
"""The way to compare two sides. A `count` that no seed changes is exact, and the `same computation` needs no test."""


def estimate_mean(values: Sequence[float]) -> Estimate:
    n = len(values)
    margin = float(stats.t.ppf(1 - ALPHA / 2, n - 1) * np.std(values, ddof=1) / np.sqrt(n)) if n > 1 else None
    return Estimate(float(np.mean(values)), margin, n)


def compare(
    pairs: Sequence[tuple[BySeed, BySeed]],
    looks: Sequence[int] = (),
    kinds: Sequence[Comparison] = (),
    earlier: int = 0,
) -> list[Difference]:
    """Test each (rival, reference) difference over their common seeds: paired t-tests with Holm's correction.

    If no rival truly differs, the chance of any "higher" or "lower" in the list is at most ALPHA. A caller that
    may stop at a verdict gives every number of seeds at which it `looks`, and that then holds over all of them.
    It also holds over a number of `earlier` comparisons on the same images, which are no longer in the list.
    """
    paired = [[rival[seed] - reference[seed] for seed in rival if seed in reference] for rival, reference in pairs]
    certain = {}
    for index, kind in enumerate(kinds):
        if paired[index] and (verdict := _decide_without_test(kind, *pairs[index])):
            certain[index] = Difference(estimate_mean(paired[index]), None, verdict)
    testable = [index for index, differences in enumerate(paired) if len(differences) > 1 and index not in certain]
    p_values = [_correct_for_looks(_compute_p_value(paired[index]), tuple(looks)) for index in testable]
    corrected = dict(zip(testable, holm([*p_values, *[1.0] * earlier]), strict=False))
    return [
        certain.get(index) or _make_difference(differences, corrected.get(index), len(testable) + earlier)
        for index, differences in enumerate(paired)
    ]


def _decide_without_test(kind: Comparison, rival: BySeed, reference: BySeed) -> Verdict | None:
    if kind == "same computation":
        return kind
    sides = [list(rival.values()), list(reference.values())]
    if kind == "test" or any(len(values) < 2 or np.ptp(values) for values in sides):
        return None
    rival_count, reference_count = (values[0] for values in sides)
    if rival_count == reference_count:
        return "equal"
    return "higher" if rival_count > reference_count else "lower"


def _make_difference(differences: Sequence[float], p: float | None, comparisons: int) -> Difference:
    if p is None:
        return Difference(estimate_mean(differences) if differences else None, None, "too few seeds")
    observed = estimate_mean(differences)
    verdict: Verdict = "higher" if observed.mean > 0 else "lower"
    if p >= ALPHA:
        verdict = "not distinguishable"
    if np.ptp(differences) < TIE_TOLERANCE:  # The seeds say nothing about the noise.
        return Difference(observed, p, verdict)
    seeds = np.arange(observed.n, observed.n + MAX_SEEDS)
    quantiles = stats.t.ppf(1 - ALPHA / 2 / comparisons, seeds - 1) + stats.t.ppf(POWER, seeds - 1)
    detectable = quantiles * np.std(differences, ddof=1) / np.sqrt(seeds)
    enough = seeds[(detectable < abs(observed.mean)) & (seeds > observed.n) & (seeds <= MAX_SEEDS)]
    seeds_needed = int(enough[0]) if p >= ALPHA and len(enough) else None
    return Difference(observed, p, verdict, float(detectable[0]), seeds_needed)


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return corrected.clip(max=1).tolist()


def _compute_p_value(differences: Sequence[float]) -> float:
    if np.ptp(differences) < TIE_TOLERANCE:
        # Accuracies are counts, so seeds can tie exactly. The t statistic is then undefined; use the sign test.
        return 1.0 if abs(differences[0]) < TIE_TOLERANCE else 2 * 0.5 ** len(differences)
    return float(stats.ttest_1samp(differences, 0).pvalue)


def _correct_for_looks(p: float, looks: tuple[int, ...]) -> float:
    """Return the chance that equal variants reach `p` at any of the looks (Pocock, 1977)."""
    if len(looks) < 2:
        return p
    simulated = (1 + np.searchsorted(_simulate_smallest_p(looks), p, side="right")) / (1 + SIMULATIONS)
    return float(np.clip(simulated, p, len(looks) * p))


@cache
def _simulate_smallest_p(looks: tuple[int, ...]) -> np.ndarray:
    """Return the smallest p over the looks in each simulated comparison of equal variants, sorted."""
    rng, smallest = np.random.default_rng(0), np.ones(SIMULATIONS)
    total, squares = np.zeros((2, SIMULATIONS))
    for n in range(1, max(looks) + 1):
        drawn = rng.normal(size=SIMULATIONS)
        total, squares = total + drawn, squares + drawn**2
        if n in looks:
            t = total / np.sqrt((n * squares - total**2) / (n - 1))
            smallest = np.minimum(smallest, 2 * stats.t.sf(abs(t), n - 1))
    return np.sort(smallest)
