"""The runs that a search can be expected to make. Those that Optuna has yet to choose are stood in for at random."""

import time
from contextlib import suppress
from dataclasses import replace

import optuna

from fbcc.basics.errors import BadInput
from fbcc.config.keys import Flat
from fbcc.experiments.experiment import Experiment
from fbcc.experiments.forecast import Allowance, Expected
from fbcc.experiments.one_code import place_under_one_code
from fbcc.runs import checks
from fbcc.runs.run import Run
from fbcc.runs.streams import Streams

from .budget import Budget
from .spec import Search
from .trials import Trial, rank_trials
from .untrained import list_untrained

STAND_INS = 3
CHANCE_OF_ANOTHER_ROUND = 0.7


def list_expected_runs(search: Search, streams: Streams) -> list[Expected]:
    """List the runs for a dry run. Pruning is not counted on, because early scores often tie."""
    experiment, select = Experiment("search", search, streams), search.settings.select
    budget, trials = Budget(search, experiment, time.monotonic()), list(search.begun)
    allowance = Allowance(search.name, budget.left) if budget.is_set else None
    total = len(trials) if budget.is_spent else search.trials
    is_finished = len(trials) >= total and (experiment.folder / "result.json").exists()
    ranked = rank_trials(list(filter(search.is_inside, trials)), search.objectives)
    stand_ins = _draw_stand_ins(search, streams)
    trials += [Trial(n, stand_ins[n % len(stand_ins) if n else 0]) for n in range(len(trials), total)]
    possible = [trial for trial in trials if trial.state != "rejected"]
    explored = [
        Expected(_plan_run(search, trial, experiment), 1, trial.state != "running", allowance) for trial in possible
    ]

    finalists = [trial for trial in ranked if trial.number]
    finalists += [trial for trial in possible[1:] if trial.state == "running"]
    first_round, later_rounds = list[Expected](), list[Expected]()
    for offset in range(select.seeds * (select.rounds if select.seeds > 1 else 1)):
        earlier_rounds = offset // select.seeds
        reruns = later_rounds if earlier_rounds else first_round
        for trial in [trials[0], *finalists[: select.top]]:
            run = _plan_run(search, trial, experiment, search.base.seed + 1 + offset)
            if run.is_finished or not is_finished:
                reruns.append(Expected(run, CHANCE_OF_ANOTHER_ROUND**earlier_rounds, run.is_finished, allowance))
    if not is_finished:
        first_round = _place_under_one_code(first_round)
    if select.floor and not is_finished:
        for method in list_untrained(search, trials[0], [trials[0], *finalists[: select.top]], streams):
            runs = [method.plan_run(search, experiment, search.base.seed + 1 + seed) for seed in range(select.seeds)]
            first_round += [Expected(run, 1, run.is_finished, allowance) for run in runs]
    # A budget keeps room for the first round.
    return [*first_round, *explored, *later_rounds] if allowance else [*explored, *first_round, *later_rounds]


def _place_under_one_code(reruns: list[Expected]) -> list[Expected]:
    placed = place_under_one_code([rerun.run for rerun in reruns])
    return [rerun._replace(run=run, done=run.is_finished) for rerun, run in zip(reruns, placed, strict=True)]


def _plan_run(search: Search, trial: Trial, experiment: Experiment, seed: int | None = None) -> Run:
    """Return a trial's run. One that is yet to be chosen shares no prefix, although its stand-in recurs."""
    run = search.plan_run(trial, experiment, seed)
    return run if run.folder.exists() else replace(run, prefixes=None)


def _draw_stand_ins(search: Search, streams: Streams) -> list[Flat]:
    """Return the base preset's choices, then one for each recipe of views, and then a few random ones."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    stand_ins = search.list_embeddings(streams)
    for _ in range(STAND_INS):
        chosen = search.space.suggest(study.ask(), search.base.flat())
        with suppress(BadInput):
            config = search.config(chosen)
            checks.check_run(config, streams)
            stand_ins.append(chosen)
    return stand_ins
