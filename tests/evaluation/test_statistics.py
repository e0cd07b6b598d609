"""Intervals and verdicts, on published answers and on simulated scores whose truth is planted."""

from functools import cache

import numpy as np
import pytest
from scipy import stats

from fbcc.evaluation.folds import FOLDS, average
from fbcc.evaluation.statistics import Score, estimate_mean
from fbcc.evaluation.verdicts import Chances, Comparison, compare, holm
from fbcc.experiments.looks import NO_LOOKS


def by_seed(values):
    return {
        seed: Score(value) for seed, value in (values if isinstance(values, dict) else dict(enumerate(values))).items()
    }


def against(rival, reference, margin=None):
    return Comparison(by_seed(rival), by_seed(reference), margin=margin)


def against_zero(differences, margin=None):
    return against(differences, np.zeros(len(differences)), margin)


# Student's sleep data (1908), for which the paired test gives 1.58 [0.700, 2.460] and p = 0.002833.
FIRST = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
SECOND = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]
NOISES = {
    "normal": lambda random, size: random.normal(size=size),
    "heavy tails": lambda random, size: random.standard_t(2, size),
    "ties": lambda random, size: random.normal(0, 0.7, size).round(),
    "collapses": lambda random, size: random.normal(size=size) - 20 * (random.random(size) < 0.05),
}


def test_known_answers():
    assert estimate_mean(list(map(Score, [1, 2, 3]))) == pytest.approx((2, 2.484138, 3))
    assert estimate_mean([Score(5)]) == (5, None, 1)
    assert holm([0.01, 0.04, 0.03, 0.5]) == pytest.approx([0.04, 0.09, 0.09, 0.5])
    (found,) = compare([against(SECOND, FIRST)])
    assert (*found.estimate, found.p) == pytest.approx((1.58, 0.879886, 10, 0.002833), abs=1e-6)
    assert [each.verdict for each in compare([against(SECOND, FIRST), against(FIRST, SECOND)])] == ["higher", "lower"]


def test_only_common_seeds_are_paired():
    pairs = [({2: 5, 1: 3, 9: 99}, {0: -99, 1: 1, 2: 1}), ({1: 3}, {1: 1}), ({}, {1: 1})]
    two, one, none = compare([against(*pair) for pair in pairs])
    assert (two.estimate.mean, two.estimate.n) == (3, 2)
    assert one.verdict == none.verdict == "too few seeds"


def test_ties_are_no_proof():
    same, shifted = compare([against([1, 2], [1, 2], margin=5), against([2, 3], [1, 2], margin=5)])
    assert same.verdict == shifted.verdict == "not distinguishable"


def test_equal_variants_get_a_false_verdict_in_about_one_study_in_twenty():
    random, false = np.random.default_rng(0), 0
    for _ in range(1000):
        reference, *rivals = 0.1 * random.normal(size=5) + 0.05 * random.normal(size=(4, 5))
        false += any(found.is_significant for found in compare([against(rival, reference) for rival in rivals]))
    assert 0.025 < false / 1000 < 0.065


def test_the_detectable_difference_is_found_four_times_in_five_and_the_seeds_needed_reach_it():
    noise = np.array([-1.5, -1, -0.5, 0, 0, 0.5, 1, 1.5])  # Its standard deviation is 1.
    (found,) = compare([against_zero(noise + 0.5)])
    random = np.random.default_rng(0)
    draws = random.normal(found.detectable, 1, (4000, 8))
    assert (stats.ttest_1samp(draws, 0, axis=1).pvalue < 0.05).mean() == pytest.approx(0.8, abs=0.02)
    draws = random.normal(0.5, 1, (4000, found.seeds_needed))  # The second report must reach an eighth of 5%.
    assert (stats.ttest_1samp(draws, 0, axis=1).pvalue < 0.05 / 8).mean() == pytest.approx(0.8, abs=0.025)


def test_power_is_given_only_where_it_can_be_estimated():
    few, wild, enough = compare([against_zero(each, 0.01) for each in ([0, 0.1], [-0.9, 0.9] * 2, [0, 0.1] * 2)])
    assert few.detectable is few.seeds_needed is wild.detectable is None
    assert 0.1 < enough.detectable < 1


def test_five_looks_need_pococks_threshold_and_one_seed_is_no_look():
    """With many seeds, a nominal p of 0.0158 at any of five looks is 0.05 over them all."""
    noise = np.resize([-1.0, 1.0], 100)
    shift = stats.t.isf(0.0158 / 2, 99) * noise.std(ddof=1) / 10
    looks = NO_LOOKS.with_look(["a"], 1, [1]).with_look(["a"], 100, [20, 40, 60, 80, 100])
    (found,) = compare([against_zero(noise + shift)], looks.count_chances(["a"]))
    assert found.p == pytest.approx(0.05, abs=0.003)


def follow_the_report(differences):
    """The last verdict of a study that adds the seeds that its report suggests, for as long as it has them."""
    looks, seeds = NO_LOOKS, 5
    while True:
        looks = looks.with_look(["a"], seeds)
        (found,) = compare([against_zero(differences[:seeds])], looks.count_chances(["a"]))
        if not (seeds := found.seeds_needed) or seeds > len(differences):
            return found


@pytest.mark.parametrize("noise", NOISES)
def test_a_study_that_adds_the_suggested_seeds_stays_near_one_false_verdict_in_twenty(noise):
    random = np.random.default_rng(0)
    differences = NOISES[noise](random, (600, 200)) - NOISES[noise](random, (600, 200))
    assert np.mean([follow_the_report(row).is_significant for row in differences]) < 0.07  # Uncorrected, it is 11%.


@pytest.mark.parametrize("noise", NOISES)
def test_a_gain_of_three_points_is_found_at_least_as_often_as_by_one_plain_test(noise):
    random = np.random.default_rng(0)
    differences = 3 + NOISES[noise](random, (100, 200)) - NOISES[noise](random, (100, 200))
    first = differences[:, :5]
    plainly = (stats.ttest_1samp(first, 0, axis=1).pvalue < 0.05) & (np.ptp(first, axis=1) > 0)
    found = np.array([follow_the_report(row).verdict == "higher" for row in differences])
    assert found[plainly].all() and found.mean() > 0.8


def score_images(correct):
    """Each seed's score, from the (seeds, images) marks of which images it got right."""
    folds = np.arange(correct.shape[1]) % FOLDS
    return {seed: Score(*average(marks, folds), len(marks)) for seed, marks in enumerate(correct)}


@cache
def simulate(gain, *, images=300, seeds=5, contested=0.1, steadiness=0.0, repeats=400):
    """Differences between two variants that disagree only on the `contested` share of all possible images.

    On each of those, a seed repeats the variant's usual answer with the chance `steadiness`, and else draws anew.
    Returns each repeat's verdict, and that of a test over the seeds alone.
    """
    random, found = np.random.default_rng(0), []
    for _ in range(repeats):
        is_contested, sides = random.random(images) < contested, []
        for chance in (0.5 + gain / contested / 2, 0.5 - gain / contested / 2):
            usual, drawn = random.random(images) < chance, random.random((seeds, images)) < chance
            sides.append(~is_contested | np.where(random.random((seeds, images)) < steadiness, usual, drawn))
        with_images = compare([Comparison(*map(score_images, sides), margin=0.01)])
        found.append((*with_images, *compare([against(*(side.mean(axis=1) for side in sides))])))
    return list(zip(*found, strict=True))


@pytest.mark.parametrize(("seeds", "steadiness"), [(2, 0.5), (5, 0), (5, 0.8), (20, 0.8), (8, 1)])
def test_the_verdict_and_the_interval_cover_the_sample_of_images(seeds, steadiness):
    ours, seeds_alone = simulate(0, seeds=seeds, steadiness=steadiness)
    assert np.mean([found.is_significant for found in ours]) < 0.075
    assert np.mean([abs(found.estimate.mean) <= found.estimate.margin for found in ours]) > 0.92
    if steadiness > 0.5:
        assert np.mean([found.is_significant for found in seeds_alone]) > 0.3


def test_covering_the_images_costs_no_power_where_they_add_no_noise():
    ours, seeds_alone = (
        np.mean([found.verdict == "higher" for found in each]) for each in simulate(0.03, contested=0.2)
    )
    assert ours >= seeds_alone - 0.01 > 0.6


def test_the_jackknife_of_an_accuracy_is_the_binomial_standard_error():
    correct = np.random.default_rng(0).random((200, 1, 400)) < 0.8
    margins = [estimate_mean(list(score_images(marks.repeat(3, axis=0)).values())).margin for marks in correct]
    assert np.mean(margins) == pytest.approx(stats.t.isf(0.025, FOLDS - 1) * np.sqrt(0.8 * 0.2 / 400), rel=0.03)


@pytest.mark.parametrize(
    ("gain", "images", "contested", "low", "high"),
    [(0, 3000, 0.02, 0.9, 1), (0.01, 3000, 0.02, 0, 0.065), (0.01, 100, 0.01, 0, 0.065)],
    ids=["equal", "on the margin", "on the margin, by images that the sample may lack"],
)
def test_equal_within_a_margin(gain, images, contested, low, high):
    ours, _ = simulate(gain, images=images, contested=contested, steadiness=0.8, repeats=200)
    assert low <= np.mean([found.verdict == "equal within a margin" for found in ours]) <= high


def test_other_comparisons_count_against_equality_too():
    close = against_zero([0.004, -0.004, 0.002, -0.002, 0], margin=0.01)
    assert compare([close])[0].verdict == "equal within a margin"
    assert compare([close], Chances(others=100))[0].verdict == "not distinguishable"
