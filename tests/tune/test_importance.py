"""Which setting matters, on trials whose answer is planted."""

import math

import numpy as np
import pytest
from fbcc.roots.tune import document, plots
from fbcc.roots.tune.importance import compute_importance
from fbcc.roots.tune.sampler import Sampler
from fbcc.roots.tune.trials import Trial

from tests.evaluation.test_statistics import NOISES

ACC = "global/acc"
SEARCH = """
trials: 12
prune.enabled: false
space:
  method.students: {range: [2, 5]}
  method.student: [tiny, small, medium]
  method.weights.entropy: {log: [0.1, 10]}
"""
EFFECTS = {
    "a slope": ("method.students", lambda students: 0.05 * students),
    "one bad choice": ("method.student", lambda student: 0.3 * (student != "small")),
    "a peak": ("method.weights.entropy", lambda weight: -0.05 * math.log(weight) ** 2),
    "a cliff": ("method.weights.entropy", lambda weight: 0.3 * (weight < 0.9)),
}


def searched(search, score, count=12):
    """The trials that the real sampler chooses, which crowd around the best and so are far from a balanced design."""
    sampler, trials = Sampler(search, []), []
    for number in range(count):
        trial = sampler.ask(number)
        trial.state, trial.values = "complete", {ACC: score(trial.chosen)}
        sampler.tell(trial)
        trials.append(trial)
    return trials


@pytest.fixture(scope="module")
def searches(load):
    return [load(f"seed={seed}", source=SEARCH) for seed in range(8)]


@pytest.mark.parametrize("effect", EFFECTS)
def test_the_one_setting_that_matters_gets_four_fifths_from_twelve_trials(searches, effect):
    (key, gain), random = EFFECTS[effect], np.random.default_rng(0)
    for search in searches:
        trials = searched(search, lambda chosen: 0.5 + gain(chosen[key]) + random.normal(0, 0.01))
        assert compute_importance(trials, search.space, ACC).shares[key] >= 0.8


def test_two_settings_share_the_credit_as_their_variances_do(searches):
    points = [(students, student) for students in (2, 3, 4, 5) for student in ("tiny", "small", "medium")]
    trials = [
        Trial(number, {"method.students": students, "method.student": student}, "complete", {ACC: score})
        for number, (students, student) in enumerate(points)
        for score in [0.02 * students + 0.1 * (student == "tiny")]
    ]
    by_students, by_student = 0.02**2 * 1.25, 0.1**2 * 2 / 9
    shares, explained, confounded = compute_importance(trials, searches[0].space, ACC)
    assert shares["method.student"] == pytest.approx(by_student / (by_students + by_student))
    assert shares["method.weights.entropy"] == 0 and explained == pytest.approx(1) and not confounded


def test_settings_that_were_chosen_together_are_named_together(searches):
    random = np.random.default_rng(0)
    points = [(2, "tiny")] * 6 + [(5, "small")] * 10
    trials = [
        Trial(number, {"method.students": students, "method.student": student}, "complete", {ACC: score})
        for number, (students, student) in enumerate(points)
        for score in [0.1 * (student == "tiny") + random.normal(0, 0.01)]
    ]
    shares, explained, confounded = compute_importance(trials, searches[0].space, ACC)
    assert {next(iter(shares)), *confounded} == {"method.students", "method.student"}
    sentence = document.describe_importance({"importance": shares, "explained": explained, "confounded": confounded})
    assert "matters most" not in sentence and "cannot tell which" in sentence


@pytest.mark.parametrize("noise", NOISES)
def test_noise_is_rarely_credited_to_a_setting(searches, noise):
    random, trials = np.random.default_rng(0), searched(searches[0], lambda chosen: 0.5, count=20)
    credited = 0
    for _ in range(150):
        for trial, luck in zip(trials, NOISES[noise](random, len(trials)), strict=True):
            trial.values = {ACC: 0.5 + 0.01 * luck}
        credited += bool(compute_importance(trials, searches[0].space, ACC).shares)
    assert credited / 150 < 0.09  # One in twenty, give or take the chance in this simulation.


def test_a_collapsed_trial_hides_no_gain_of_three_points(searches):
    random, found = np.random.default_rng(0), 0
    for _ in range(20):
        points = [
            {"method.students": n, "method.student": name} for n in (2, 3, 4, 5) for name in ("tiny", "small")
        ] * 3
        scores = [0.03 * (chosen["method.student"] == "tiny") + random.normal(0.5, 0.01) for chosen in points]
        scores[random.integers(len(scores))] -= 0.2
        trials = [Trial(n, chosen, "complete", {ACC: scores[n]}) for n, chosen in enumerate(points)]
        found += compute_importance(trials, searches[0].space, ACC).shares.get("method.student", 0) > 0.5
    assert found >= 18


def test_a_setting_that_gets_its_trials_pruned_matters(searches):
    trials = searched(searches[0], lambda chosen: 0.8)
    for trial in trials:
        is_ruined = trial.chosen["method.student"] == "tiny"
        trial.early = [(2, 0.4 if is_ruined else 0.9)]
        if is_ruined:
            trial.state, trial.values = "pruned", {}
    assert compute_importance(trials, searches[0].space, ACC).shares["method.student"] == pytest.approx(1)


def test_too_few_trials_get_a_sentence_and_no_chart(searches):
    search = searches[0]
    trials = searched(search, lambda chosen: 0.1 * chosen["method.students"], count=5)
    summary = {
        "importance": compute_importance(trials, search.space, ACC).shares,
        "trials": [{"state": "complete", "learned": 1}] * 5,
    }
    assert "too few trials" in document.describe_importance(summary)
    assert [plot.name for plot in plots.draw_plots(search, trials, summary)] == ["pareto", "history"]
