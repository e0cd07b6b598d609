import numpy as np
import pytest
from scipy import stats

from fbcc.evaluation.statistics import compare, estimate_mean, holm

# Student's sleep data (1908), for which the paired test gives 1.58 [0.700, 2.460] and p = 0.002833.
FIRST = dict(enumerate([0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]))
SECOND = dict(enumerate([1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]))


def test_known_answers():
    assert estimate_mean([1, 2, 3]) == pytest.approx((2, 2.484138, 3))
    assert estimate_mean([5]) == (5, None, 1)
    assert holm([0.01, 0.04, 0.03, 0.5]) == pytest.approx([0.04, 0.09, 0.09, 0.5])
    (found,) = compare([(SECOND, FIRST)])
    assert (*found.estimate, found.p) == pytest.approx((1.58, 0.879886, 10, 0.002833), abs=1e-6)
    assert [each.verdict for each in compare([(SECOND, FIRST), (FIRST, SECOND)])] == ["higher", "lower"]


def test_only_common_seeds_are_paired():
    two, one, none = compare([({2: 5, 1: 3, 9: 99}, {0: -99, 1: 1, 2: 1}), ({1: 3}, {1: 1}), ({}, {1: 1})])
    assert (two.estimate.mean, two.estimate.n) == (3, 2)
    assert one.verdict == none.verdict == "too few seeds"


def test_ties_are_no_proof():
    same, shifted = compare([({0: 1, 1: 2}, {0: 1, 1: 2}), ({0: 2, 1: 3}, {0: 1, 1: 2})])
    assert same.verdict == shifted.verdict == "not distinguishable"


def test_equal_variants_get_a_false_verdict_in_about_one_study_in_twenty():
    random, false = np.random.default_rng(0), 0
    for _ in range(1000):
        by_variant = 0.1 * random.normal(size=5) + 0.05 * random.normal(size=(4, 5))
        reference, *rivals = (dict(enumerate(values)) for values in by_variant)
        false += any(found.verdict != "not distinguishable" for found in compare([(r, reference) for r in rivals]))
    assert 0.025 < false / 1000 < 0.065


def test_the_detectable_difference_is_found_four_times_in_five_and_the_seeds_needed_reach_it():
    noise = np.array([-1.5, -1, -0.5, 0, 0, 0.5, 1, 1.5])  # Its standard deviation is 1.
    (found,) = compare([(dict(enumerate(noise + 0.5)), dict.fromkeys(range(8), 0))])
    draws = np.random.default_rng(0).normal(found.detectable, 1, (4000, 8))
    assert (stats.ttest_1samp(draws, 0, axis=1).pvalue < 0.05).mean() == pytest.approx(0.8, abs=0.02)
    assert found.seeds_needed == 34  # Cohen's tables, for d = 0.5.


def test_five_looks_need_pococks_threshold():
    """With many seeds, a nominal p of 0.0158 at any of five looks is 0.05 over them all."""
    noise = np.resize([-1.0, 1.0], 100)
    shift = stats.t.isf(0.0158 / 2, 99) * noise.std(ddof=1) / 10
    (found,) = compare([(dict(enumerate(noise + shift)), dict.fromkeys(range(100), 0))], looks=[20, 40, 60, 80, 100])
    assert found.p == pytest.approx(0.05, abs=0.003)
