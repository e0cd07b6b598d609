"""Running a search's trials with Ray Tune."""

import io
import math
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ray.tune as ray_tune
from ray.tune.schedulers import ASHAScheduler

from fbcc.data.stream import Stream
from fbcc.errors import RunFailed
from fbcc.parallel import Streams, at_once, attempt
from fbcc.runs import Run
from fbcc.runtime.placement import Placement
from fbcc.training import results
from fbcc.training.results import sign
from tune.searcher import Searcher
from tune.spec import Search
from tune.trials import Trial


class Scheduler(ASHAScheduler):
    """ASHA over tasks finished. It remembers the trials from before a restart, and never stops the base preset."""

    def __init__(self, search: Search, earlier: list[Trial]):
        prune = search.settings.prune
        super().__init__(
            time_attr="rung",
            metric="value",
            mode="max" if sign(search.objectives[0]) > 0 else "min",
            grace_period=prune.first_task,
            reduction_factor=prune.factor,
            max_t=search.tasks,
        )
        for trial in earlier:
            stand_in: Any = SimpleNamespace(trial_id=trial.name, config={"number": trial.number})
            self.on_trial_add(None, stand_in)  # type: ignore[arg-type]
            for task, value in trial.early:
                self.on_trial_result(None, stand_in, {"rung": task, "value": value})

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        decision = super().on_trial_result(tune_controller, trial, result)
        return self.CONTINUE if trial.config["number"] == 0 else decision


def explore(
    search: Search,
    trials: list[Trial],
    folder: Path,
    streams: Streams,
    placement: Placement,
    run_of: Callable[[Trial], Run],
) -> None:
    """Bring `trials` to the requested number, none of them still running."""
    ended = [trial for trial in trials if trial.state != "running"]
    if len(ended) >= search.settings.trials:
        return
    base = run_of(Trial(0, {})).config
    cache = streams.workspace.cache

    def train(config: dict[str, Any], base_stream: Stream) -> dict[str, Any]:
        # Each stretch between comparisons is a whole call that closes its MLflow run and frees its workers.
        # Tune runs no clean-up in a trial that it stops, and this way none is needed.
        run = run_of(Trial(config["number"], config["chosen"]))
        stream = base_stream if run.config.stream_key == base.stream_key else run.config.load_stream(cache)
        for rung in [rung for rung in (*search.rungs, None) if rung not in config["passed"]]:
            outcome = attempt(run, stream, placement, folder, last_task=rung)
            if isinstance(outcome, str):
                return {"failure": outcome}
            metrics = results.metrics(outcome)
            values = [metrics.get(objective, math.nan) for objective in search.objectives]
            if rung and math.isfinite(values[0]):
                ray_tune.report({"rung": rung, "value": values[0]})
        return {"values": values} if all(map(math.isfinite, values)) else {"failure": "an objective has no value"}

    nested = placement.workers > 1
    # A trial that only waits on its workers must hold no core, or the workers could never get theirs.
    bundle = {"memory": 2.0**20} if nested else {"CPU": placement.cpus, "GPU": placement.gpus}
    trainable = ray_tune.with_parameters(train, base_stream=streams.of(base))
    searcher = Searcher(search, trials, folder, streams, run_of)
    scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)  # For Tune's own bookkeeping.
    # Tune sees a failure only when a trial's process is lost. The trial then resumes from its checkpoint.
    retrying = ray_tune.FailureConfig(max_failures=placement.retries)
    tuner = ray_tune.Tuner(
        ray_tune.with_resources(trainable, ray_tune.PlacementGroupFactory([bundle])),
        tune_config=ray_tune.TuneConfig(
            search_alg=searcher,
            scheduler=Scheduler(search, trials) if search.rungs else None,
            num_samples=search.settings.trials - len(ended),
            max_concurrent_trials=at_once(placement),
            reuse_actors=not nested,  # Saves importing torch for each trial; with nested Train it can hang.
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=ray_tune.RunConfig(name="ray", storage_path=scratch.name, verbose=0, failure_config=retrying),
    )
    try:
        with scratch, redirect_stdout(io.StringIO()):  # Even when quiet, Tune points users at that folder.
            tuner.fit()
    finally:
        for trial in searcher.live.values():
            run_of(trial).mark("interrupted")
    if searcher.live or len(trials) < search.settings.trials:
        raise RunFailed(f"Ray Tune stopped early. To go on, add name={search.name}")
