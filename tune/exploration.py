"""Running a search's trials with Ray Tune."""

import io
import math
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import ray
import ray.tune as ray_tune
from ray.tune.schedulers import FIFOScheduler

from fbcc import storage
from fbcc.basics.errors import RunFailed
from fbcc.evaluation import results
from fbcc.experiments.experiment import Failure, Group, attempt, lost
from fbcc.runtime.placement import Placement

from .budget import Budget
from .searcher import Searcher
from .spec import Search
from .trials import Trial


class Pruning(FIFOScheduler):
    """Stops a trial that Optuna's pruner finds to be behind."""

    def __init__(self, searcher: Searcher):
        super().__init__()
        self.searcher = searcher

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if "rung" in result and self.searcher.should_prune(trial.trial_id, result["rung"], result["value"]):
            return self.STOP
        return self.CONTINUE


class Causes(ray_tune.Callback):
    """Tune tells a searcher only that a trial failed, and a callback why."""

    def __init__(self, searcher: Searcher):
        self.searcher = searcher

    def on_trial_recover(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        # A trial returns its errors. One that reaches Tune lies outside the run, and every try would meet it again.
        error = trial.get_pickled_error()
        if getattr(error, "cause", None):
            self.searcher.fatal = lost(error).reason

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.searcher.fail(trial.trial_id, lost(trial.get_pickled_error()))


class StopOnFatal(ray_tune.Stopper):
    def __init__(self, searcher: Searcher):
        self.searcher = searcher

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.searcher.fatal is not None


def train(order: dict[str, Any], objectives: list[str], placement: Placement, home: Path) -> dict[str, Any]:
    """One trial, as the searcher planned it on the driver.

    Each stretch between comparisons is a whole call that closes its MLflow run and frees its workers. Tune runs no
    clean-up in a trial that it stops, and this way none is needed.
    """
    run, stream = ray.get([order["run"], order["stream"]])
    for rung in [*order["rungs"], None]:
        outcome = attempt(run, stream, placement, home, last_task=rung)
        if isinstance(outcome, Failure):
            return {"failure": list(outcome)}
        metrics = results.metrics(outcome)
        values = [metrics.get(objective, math.nan) for objective in objectives]
        if rung and math.isfinite(values[0]):
            ray_tune.report({"rung": rung, "value": values[0]})
    return {"values": values} if all(map(math.isfinite, values)) else {"failure": ["an objective has no value", True]}


def explore(search: Search, trials: list[Trial], group: Group, budget: Budget) -> None:
    """Bring `trials` to the requested number, or as far as the budget allows, none of them still running."""
    ended = [trial for trial in trials if trial.state != "running"]
    if len(ended) >= search.trials or (len(ended) == len(trials) and not budget.has_room_after(trials)):
        return
    group.embed_for([search.for_selection({})])
    searcher = Searcher(search, trials, group, budget)
    try:
        # Even when quiet, Tune points users at the folder of its own bookkeeping.
        with storage.scratch() as scratch, redirect_stdout(io.StringIO()):
            _tuner(searcher, search.trials - len(ended), scratch).fit()
    finally:
        for trial in searcher.live.values():
            search.run_of(trial, group).mark("interrupted")
    if searcher.fatal:
        raise RunFailed(
            f"{searcher.fatal}\nThat would recur, so the search has stopped. To go on, add name={search.resumes_as}"
        )
    if searcher.live or (len(trials) < search.trials and not searcher.is_out_of_time):
        raise RunFailed(f"Ray Tune stopped early. To go on, add name={search.resumes_as}")


def _tuner(searcher: Searcher, samples: int, scratch: Path) -> ray_tune.Tuner:
    group = searcher.group
    objectives, placement, home = searcher.search.objectives, group.placement, group.folder

    def trainable(order: dict[str, Any]) -> dict[str, Any]:
        return train(order, objectives, placement, home)

    bundle = group.resources() or {"memory": 2.0**20}  # Tune refuses an empty one.
    return ray_tune.Tuner(
        ray_tune.with_resources(trainable, ray_tune.PlacementGroupFactory([bundle])),
        tune_config=ray_tune.TuneConfig(
            search_alg=searcher,
            scheduler=Pruning(searcher),
            num_samples=samples,
            max_concurrent_trials=min(group.at_once(), searcher.sampler.most_at_once),
            reuse_actors=placement.workers == 1,  # Saves importing torch for each trial; with nested Train it can hang.
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=ray_tune.RunConfig(
            name="ray",
            storage_path=str(scratch),
            verbose=0,
            # A trial whose process is lost resumes from its checkpoint.
            failure_config=ray_tune.FailureConfig(max_failures=placement.retries),
            callbacks=[Causes(searcher)],
            stop=StopOnFatal(searcher),
        ),
    )
