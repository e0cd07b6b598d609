"""Running a search's selection: its finalists on fresh seeds, as far as the budget allows."""

import logging
from functools import partial

from fbcc.basics.wording import format_count
from fbcc.experiments.experiment import Experiment
from fbcc.experiments.looks import Looks
from fbcc.experiments.one_code import place_under_one_code
from fbcc.experiments.seed_results import SeedResults
from fbcc.runs.run import Result, Run

from . import smallest
from .budget import Budget
from .selection import Selection, choose, choose_finalists, select_in_rounds
from .spec import Search
from .trials import Trial

log = logging.getLogger(__name__)


def select(search: Search, trials: list[Trial], experiment: Experiment, budget: Budget, earlier: Looks) -> Selection:
    def plan_reruns(candidates: list[Trial], seeds: int) -> list[tuple[Trial, Run]]:
        fresh = range(search.base.seed + 1, search.base.seed + 1 + seeds)
        return [(trial, search.plan_run(trial, experiment, seed)) for seed in fresh for trial in candidates]

    def list_unfinished(candidates: list[Trial], seeds: int) -> list[Trial]:
        planned = plan_reruns(candidates, seeds)
        runs = place_under_one_code([run for _, run in planned])
        return [trial for (trial, _), run in zip(planned, runs, strict=True) if not run.is_finished]

    def rerun(candidates: list[Trial], seeds: int) -> dict[int, SeedResults]:
        names, remaining = ", ".join(trial.name for trial in candidates), len(list_unfinished(candidates, seeds))
        log.info("Rerunning %s up to fresh seed %d", names, seeds)
        experiment.enter_stage(f"choosing among {names}, on {format_count(seeds, 'fresh seed')}", remaining)
        runs = [(trial.number, run) for trial, run in plan_reruns(candidates, seeds)]
        by_trial = experiment.runner.run_all(runs, search.objectives[:1])
        if remaining:
            budget.save()
        return by_trial

    def may_rerun(candidates: list[Trial], seeds: int) -> bool:
        if search.recording:
            return seeds <= search.recording.seeds
        return budget.can_afford(list_unfinished(candidates, seeds))

    settings, load_result = search.settings.select, partial(load_trial_result, search, experiment)
    if settings.within:
        finalists = smallest.choose_finalists(search, trials, load_result)
        margin, rule = settings.within / 100, smallest.choose
    else:
        finalists, margin, rule = choose_finalists(search, trials, load_result), search.margin, choose
    arguments = finalists, rerun, search.objectives[0], settings, margin, may_rerun, earlier, rule
    selection = select_in_rounds(*arguments)
    if experiment.runner.has_upgraded:  # Its first rounds may have been judged on an earlier release's runs.
        selection = select_in_rounds(*arguments)
    return selection


def load_trial_result(search: Search, experiment: Experiment, trial: Trial) -> Result:
    run = search.plan_run(trial, experiment)
    return run.load_result(experiment.streams.make_key(run.config))
