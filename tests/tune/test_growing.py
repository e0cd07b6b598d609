"""Spaces that change, warm starts, samplers and budgets, on planted scores."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from fbcc.roots.tune import budget as budgets
from fbcc.roots.tune.precedents import WarmStart
from fbcc.roots.tune.sampler import Sampler
from fbcc.roots.tune.selection import choose_finalists, select_in_rounds
from fbcc.roots.tune.settings import SelectSettings
from fbcc.roots.tune.trials import Trial, rank_trials

from fbcc.basics.errors import BadInput
from fbcc.experiments.executor import LocalExecutor
from fbcc.experiments.ledger import Ledger
from fbcc.experiments.looks import NO_LOOKS
from fbcc.runs.run import IDLE
from tests.tune.test_parts import seed_results
from tests.tune.test_sampler import ACC, in_parallel

STUDENT, ENTROPY, CLUSTERING = "method.student", "method.weights.entropy", "method.weights.clustering"


def complete(number, score, chosen):
    return Trial(number, chosen, "complete", {ACC: score}, seconds=10.0)


EARLIER = [
    complete(0, 0.5, {STUDENT: "small"}),
    complete(1, 0.9, {STUDENT: "medium"}),
    complete(2, 0.7, {STUDENT: "tiny"}),
]


@pytest.mark.parametrize(
    ("space", "contenders", "untried"),
    [
        (f"{STUDENT}: [tiny, small, medium]", [0, 1, 2], 0),
        (f"{STUDENT}: [tiny, small]", [0, 2], 0),
        (f"{STUDENT}: [tiny]", [0, 2], 0),
        (f"{STUDENT}: [tiny, small, medium], {ENTROPY}: [1, 2]", [0, 1, 2], 3),
        (f"{STUDENT}: [tiny, small, medium], {ENTROPY}: [2]", [0, 1, 2], 3),
        (f"{ENTROPY}: [1, 2]", [0], 1),
    ],
    ids=["same", "narrowed", "without the base", "a setting added", "added without the base", "replaced"],
)
def test_a_changed_space_keeps_its_trials_and_only_those_inside_can_win(load, space, contenders, untried):
    search = replace(load(source=f"trials: 20\nspace: {{{space}}}"), begun=EARLIER)
    assert [trial.number for trial in choose_finalists(search, EARLIER, load_result=None)] == contenders
    assert search.trials == len(EARLIER) + untried
    sampler = Sampler(search, EARLIER)
    new = [sampler.ask(number) for number in range(len(EARLIER), search.trials)]
    assert len({search.digest_choice(trial.chosen) for trial in EARLIER + new}) == search.trials


def selection_of(numbers, earlier, random, gain=0.0, **options):
    def rerun(trials, seeds):
        return {n: seed_results(*scores[n][:, :seeds]) for n in (trial.number for trial in trials)}

    scores = {n: random(n).normal(0.5 + gain * bool(n), 0.02, (2, 10)) for n in (0, *numbers)}
    finalists = [Trial(number, {}, "complete") for number in (0, *numbers)]
    return select_in_rounds(finalists, rerun, ACC, SelectSettings(seeds=5, rounds=1), 0.01, earlier=earlier, **options)


def test_every_look_at_the_reserved_images_is_paid_for_once():
    first = selection_of([1], NO_LOOKS, np.random.default_rng, 0.05)
    assert selection_of([1], first.looks, np.random.default_rng, 0.05).against_base == first.against_base
    other = selection_of([2, 3], first.looks, np.random.default_rng, 0.05)
    again = selection_of([1], other.looks, np.random.default_rng, 0.05)
    assert len(again.looks.candidates) == 2
    assert again.against_base.p == pytest.approx(3 * first.against_base.p)
    inherited = selection_of([1], first.looks.with_search_prefix("other"), np.random.default_rng, 0.05)
    assert inherited.against_base.p == pytest.approx(2 * first.against_base.p)


def test_a_selection_that_is_short_of_time_takes_fewer_seeds():
    for affordable, taken in ((9, 5), (3, 3), (0, 2)):
        selection = selection_of(
            [1], NO_LOOKS, np.random.default_rng, may_rerun=lambda _, n, most=affordable: n <= most
        )
        assert len(selection.winner.finished) == taken


WIDE = f"space: {{{ENTROPY}: {{log: [0.01, 100]}}, {CLUSTERING}: {{log: [0.01, 100]}}}}\n"


def peak(entropy, level):
    return lambda chosen: level - math.hypot(math.log(chosen[ENTROPY] / entropy), math.log(chosen[CLUSTERING] / 0.1))


def best_of(search, score):
    trials = [trial for trial, _ in in_parallel(search, 1, score)]
    return max(score(trial.chosen) for trial in trials), trials


def test_a_warm_start_finds_the_peak_sooner_whatever_the_level_of_the_old_scores(load):
    _, old = best_of(load(source=f"trials: 30\n{WIDE}"), peak(20, level=50))
    warm_start = WarmStart("old", [ACC], rank_trials(old, [ACC]), NO_LOOKS, Ledger())
    warm, cold = [], []
    for seed in range(1, 6):
        search = load(f"seed={seed}", source=f"trials: 8\n{WIDE}")
        cold.append(best_of(search, peak(15, level=0))[0])
        best, trials = best_of(replace(search, warm_start=warm_start), peak(15, level=0))
        warm.append(best)
        assert trials[1].chosen == warm_start.trials[0].chosen and len(trials) == 8
    assert min(warm) > np.median(cold)
    shifted = warm_start.shift_untried_trials(search.space, trials[:4])
    assert len(shifted) == len(warm_start.trials) - 4 and all(trial.values[ACC] < 1 for trial in shifted)


def test_random_search_ignores_the_scores_and_a_grid_tries_everything(load):
    search = load("sampler=random", source=f"trials: 12\n{WIDE}")
    one, other = ([trial.chosen for trial in best_of(search, peak(at, 0))[1]] for at in (0.02, 50))
    assert one == other

    grid = f"trials: 3\nspace: {{{STUDENT}: [tiny, small, medium], method.students: {{range: [2, 5]}}}}"
    assert len({repr(trial.chosen) for trial, _ in in_parallel(load("sampler=grid", source=grid), 2, len)}) == 12
    with pytest.raises(BadInput, match=f"sampler=grid cannot try every value of space.{ENTROPY}"):
        load("sampler=grid", source=WIDE)


def test_an_unknown_search_to_start_from_is_named(load):
    with pytest.raises(BadInput, match="start_from: there is no search called 'gone'"):
        load("start_from=gone")


def test_a_budget_keeps_room_for_the_selection_and_adds_up_over_commands(load, tmp_path, monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(budgets, "time", SimpleNamespace(monotonic=lambda: clock.now))
    search = load("budget.minutes=10", "select.top=2", "select.seeds=4", source=f"trials: 5\n{WIDE}")
    assert search.trials > 100 and load("budget.minutes=10", "trials=7", source=WIDE).trials == 7
    experiment = SimpleNamespace(folder=tmp_path, runner=SimpleNamespace(executor=LocalExecutor(IDLE)))

    budget, trials = budgets.Budget(search, experiment, began=0), []
    while budget.has_room_after(trials):
        trials.append(complete(len(trials), 0.5, {}))
        budget.begin(trials[-1])
        clock.now += 12  # Two of which are overhead.
        budget.end(trials[-1])
    assert budget.can_afford(trials[:3] * 4) and not budget.can_afford(trials[:3] * 5)

    resumed = budgets.Budget(search, experiment, began=clock.now)
    assert resumed.left == budget.left and not resumed.is_spent
    resumed.use_up()
    assert budgets.Budget(search, experiment, began=clock.now).is_spent
