"""Every trial computes something new, and learns from those before it."""

import math
from collections import deque

import numpy as np
import pytest
from fbcc.roots.tune.sampler import Sampler

ACC = "global/acc"


def in_parallel(search, machines, score):
    """The trials as they run on so many machines, each with the number that had ended when it was chosen."""
    sampler, running, trials = Sampler(search, []), deque(), []
    while len(trials) < search.trials:
        is_full = len(running) >= min(machines, sampler.most_at_once)
        if running and (is_full or sampler.should_wait):
            oldest = running.popleft()
            oldest.state, oldest.values = "complete", {ACC: score(oldest.chosen)}
            sampler.tell(oldest)
            continue
        ended = len(trials) - len(running)
        running.append(sampler.ask(len(trials)))
        trials.append((running[-1], ended))
    return trials


@pytest.mark.parametrize("machines", [1, 8])
@pytest.mark.parametrize("seed", range(3))
def test_four_combinations_are_tried_once_each_and_then_the_search_stops(load, seed, machines):
    search = load(
        f"seed={seed}", source="trials: 6\nspace: {method.student: [tiny, small], method.prototypes: [true, false]}"
    )
    trials = in_parallel(search, machines, lambda chosen: float(chosen["method.prototypes"]))
    assert len(trials) == len({repr(trial.chosen) for trial, _ in trials}) == 4


def test_no_setting_is_repeated_in_a_space_that_is_only_just_large_enough(load):
    search = load(source="trials: 11\nspace: {method.student: [tiny, small, medium], method.students: {range: [2, 5]}}")
    trials = in_parallel(search, 2, lambda chosen: chosen["method.students"])
    assert len({repr(trial.chosen) for trial, _ in trials}) == 11


def test_values_that_give_the_same_run_count_as_one(load):
    """With three tasks no student is ever dropped at M=3, and so none at a larger M."""
    search = load("data.tasks=3", source="trials: 9\nspace: {method.students: {range: [2, 9]}}")
    assert sorted(trial.chosen["method.students"] for trial, _ in in_parallel(search, 1, len)) == [2, 3]


def test_on_a_large_cluster_most_trials_still_learn_from_others(load):
    def distance(chosen):
        return abs(math.log(chosen["method.weights.entropy"] / 20))

    random, guided = [], []
    for seed in range(5):
        search = load(f"seed={seed}", source="trials: 24\nspace: {method.weights.entropy: {log: [0.01, 100]}}")
        trials = in_parallel(search, 24, lambda chosen: -distance(chosen))
        assert sum(ended >= 5 for _, ended in trials) == 18
        random += [distance(trial.chosen) for trial, ended in trials if ended < 5]
        guided += [distance(trial.chosen) for trial, ended in trials if ended >= 5]
    assert np.median(guided) < np.median(random) / 2


def test_on_two_cores_no_core_waits(load):
    search = load(source="trials: 30\nspace: {method.weights.entropy: {log: [0.01, 100]}}")
    assert [ended for _, ended in in_parallel(search, 2, len)] == [0, *range(29)]
