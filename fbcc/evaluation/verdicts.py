"""Every claim that a report makes is decided here, so that chance makes one about once in twenty reports at most."""

from collections.abc import Sequence
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from scipy import stats

from fbcc.evaluation.statistics import (
    ALPHA,
    TIE_TOLERANCE,
    BySeed,
    Estimate,
    Noise,
    Score,
    combine,
    estimate_mean,
    measure_noise,
)

POWER = 0.8
MIN_SEEDS_FOR_POWER, MAX_SEEDS = 4, 1000
"""The seeds from which a test's power is estimated, and the most that are ever suggested."""
SIMULATIONS, PERMUTATIONS = 100_000, 1999
CLIPPED_SHARE = 0.1

Verdict = Literal[
    "higher", "lower", "equal within a margin", "not distinguishable", "too few seeds", "equal", "same computation"
]
Kind = Literal["test", "count", "same computation"]
"""The way to compare two sides. A `count` that no seed changes is exact, and the `same computation` needs no test."""


class Comparison(NamedTuple):
    rival: BySeed
    reference: BySeed
    kind: Kind = "test"
    margin: float | None = None
    """The difference below which two scores count as equal. A metric that is no fraction has none."""


class Chances(NamedTuple):
    """All the other chances that these comparisons have had to be lucky."""

    rounds: tuple[int, ...] = ()
    """Each number of seeds at which it was planned to look, and to stop at a verdict."""
    others: int = 0
    """The number of other comparisons on the same images, such as with rivals that have since left."""
    extensions: int = 0
    """How often the number of seeds was changed after a report."""

    def correct(self, p: float) -> float:
        """Correct one comparison's p for the rounds (Pocock, 1977) and the extensions.

        The first report spent all of ALPHA, so the later ones get little: ALPHA over 8, 27, 64 and so on. Those add up
        to a fifth of it. Pocock's correction cannot serve here, because it needs to know every look in advance.
        """
        looks = tuple(seeds for seeds in self.rounds if seeds > 1)
        if len(looks) > 1:
            simulated = (1 + np.searchsorted(_simulate_smallest_p(looks), p, side="right")) / (1 + SIMULATIONS)
            p = float(np.clip(simulated, p, len(looks) * p))
        return p * (1 + self.extensions) ** 3

    def correct_all(self, p_values: Sequence[float]) -> list[float]:
        """Correct these comparisons' p-values for each other too."""
        return holm([*map(self.correct, p_values), *[1.0] * self.others])[: len(p_values)]

    def find_level(self, comparisons: int) -> float:
        """Return the p that the best of so many comparisons must reach before it is corrected."""
        level = ALPHA / (comparisons + self.others) / (1 + self.extensions) ** 3
        inflation = self._replace(extensions=0).correct(level) / level
        return level / inflation


class Difference(NamedTuple):
    estimate: Estimate | None
    """The mean difference over the seeds that both sides finished. Its interval is not corrected for multiplicity."""
    p: float | None
    """The two-sided p-value, corrected for multiplicity."""
    verdict: Verdict
    detectable: float | None = None
    """The smallest true difference that these seeds would have found four times in five, if that can be estimated."""
    seeds_needed: int | None = None
    """The seeds that would settle an open verdict if the difference is as seen, if up to MAX_SEEDS can."""

    @property
    def is_significant(self) -> bool:
        return self.verdict in ("higher", "lower")

    @property
    def is_open(self) -> bool:
        return self.verdict in ("not distinguishable", "too few seeds")

    @property
    def is_zero(self) -> bool:
        """Whether the difference is known to be zero, and is not just too small to find."""
        return self.verdict in ("equal", "same computation")


ONE_CHANCE = Chances()


def compare(comparisons: Sequence[Comparison], chances: Chances = ONE_CHANCE) -> list[Difference]:
    """Test each difference over the seeds that both sides have: paired t-tests with Holm's correction."""
    differences, testable = [], {}
    for index, (rival, reference, kind, _) in enumerate(comparisons):
        paired = _subtract(rival, reference)
        certain = _decide_without_test(kind, rival, reference) if paired else None
        differences.append(Difference(estimate_mean(paired) if paired else None, None, certain or "too few seeds"))
        if len(paired) > 1 and not certain:
            testable[index] = paired

    p_different = chances.correct_all([_test_difference(paired) for paired in testable.values()])
    p_equal = chances.correct_all([_test_margin(pairs, comparisons[index].margin) for index, pairs in testable.items()])
    for (index, paired), p, p_within in zip(testable.items(), p_different, p_equal, strict=True):
        estimate = estimate_mean(paired)
        verdict: Verdict = "equal within a margin" if p_within < ALPHA else "not distinguishable"
        if p < ALPHA:
            verdict = "higher" if estimate.mean > 0 else "lower"
        difference = Difference(estimate, p, verdict)
        is_fraction = comparisons[index].margin is not None
        differences[index] = _add_power(
            difference, measure_noise(paired), len(testable), chances, is_fraction=is_fraction
        )
    return differences


def confirm_not_behind(comparisons: Sequence[Comparison], sign: int, chances: Chances = ONE_CHANCE) -> list[bool]:
    """Return whether each rival is known to be less than its margin behind. `sign` is 1 if higher is better."""
    p_values = []
    for rival, reference, _, margin in comparisons:
        paired = _subtract(rival, reference)
        p_values.append(_test_margin(paired, margin, sign) if len(paired) > 1 else 1.0)
    return [p < ALPHA for p in chances.correct_all(p_values)]


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return corrected.clip(max=1).tolist()


def find_effect(scores: np.ndarray, bases: Sequence[np.ndarray]) -> int | None:
    """Return the index of the basis that best explains the scores, unless shuffled scores often fit one as well.

    Each basis has orthonormal, centred columns. Extreme scores are clipped, so that a collapsed run hides no effect.
    """
    ordered, extremes = np.sort(scores), max(1, int(CLIPPED_SHARE * len(scores)))
    clipped = scores.clip(ordered[extremes], ordered[-1 - extremes])
    if not bases or np.ptp(clipped) < TIE_TOLERANCE:
        return None
    unit = (clipped - clipped.mean()) / np.linalg.norm(clipped - clipped.mean())
    shuffled = np.random.default_rng(0).permuted(np.tile(unit, (PERMUTATIONS, 1)), axis=1)
    observed_and_shuffled = np.vstack([unit, shuffled])
    widths = np.array([basis.shape[1] for basis in bases])
    explained = np.array([np.square(observed_and_shuffled @ basis).sum(axis=1) for basis in bases])

    def to_p(share: np.ndarray, width: np.ndarray) -> np.ndarray:  # It makes bases of different widths comparable.
        return stats.beta.sf(share, width / 2, (len(scores) - 1 - width) / 2)

    smallest = np.min([to_p(explained[widths == width].max(axis=0), width) for width in np.unique(widths)], axis=0)
    return int(to_p(explained[:, 0], widths).argmin()) if np.mean(smallest <= smallest[0]) <= ALPHA else None


def _subtract(rival: BySeed, reference: BySeed) -> list[Score]:
    return [combine([rival[seed], reference[seed]], [1, -1]) for seed in rival if seed in reference]


def _decide_without_test(kind: Kind, rival: BySeed, reference: BySeed) -> Verdict | None:
    if kind == "same computation":
        return kind
    sides = [[score.value for score in side.values()] for side in (rival, reference)]
    if kind == "test" or any(len(values) < 2 or np.ptp(values) for values in sides):
        return None
    rival_count, reference_count = (values[0] for values in sides)
    if rival_count == reference_count:
        return "equal"
    return "higher" if rival_count > reference_count else "lower"


def _test_difference(differences: Sequence[Score]) -> float:
    seeds, noise = len(differences), measure_noise(differences)
    size = abs(np.mean([difference.value for difference in differences]))
    if noise.is_zero:
        # Accuracies are counts, so seeds can tie exactly. The t statistic is then undefined; use the sign test.
        return 1.0 if size < TIE_TOLERANCE else 2 * 0.5**seeds
    return float(2 * stats.t.sf(size / noise.standard_error(seeds), noise.freedom(seeds)))


def _test_margin(differences: Sequence[Score], margin: float | None, sign: int | None = None) -> float:
    """Test that the true difference is smaller than the margin, by two one-sided tests (Schuirmann, 1987).

    With a `sign`, a difference of that sign may have any size, and one test is enough.
    """
    seeds, noise, images = len(differences), measure_noise(differences), differences[0].images
    # A sample can lack the few images on which the two differ, and then shows too little noise.
    if margin and images and noise.images < margin / images:
        noise = noise._replace(images=margin / images, image_freedom=images)
    if not margin or noise.is_zero:
        return 1.0
    mean = np.mean([difference.value for difference in differences])
    room = margin + (sign * mean if sign else -abs(mean))
    return float(stats.t.sf(room / noise.standard_error(seeds), noise.freedom(seeds)))


def _add_power(
    difference: Difference, noise: Noise, comparisons: int, chances: Chances, *, is_fraction: bool
) -> Difference:
    """Add what these seeds could have found, and how many more it would take, where the noise is known well enough."""

    def find_detectable(seeds: np.ndarray, chances: Chances) -> np.ndarray:
        freedom = noise.freedom(seeds)
        quantiles = stats.t.isf(chances.find_level(comparisons) / 2, freedom) + stats.t.ppf(POWER, freedom)
        return quantiles * noise.standard_error(seeds)

    assert difference.estimate
    mean, _, n = difference.estimate
    if n < MIN_SEEDS_FOR_POWER or noise.is_zero:
        return difference
    detectable = float(find_detectable(np.array(n), chances))
    if is_fraction and detectable > 1:
        return difference
    if difference.verdict != "not distinguishable":
        return difference._replace(detectable=detectable)
    more = np.arange(n + 1, MAX_SEEDS + 1)
    enough = more[find_detectable(more, chances._replace(extensions=chances.extensions + 1)) < abs(mean)]
    return difference._replace(detectable=detectable, seeds_needed=int(enough[0]) if len(enough) else None)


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
