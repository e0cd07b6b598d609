"""Ray Tune's OptunaSearch, made to keep the trial files and to tell Optuna the truth about how trials end."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import optuna
from ray.tune.search.optuna import OptunaSearch

from fbcc import seeds
from fbcc.errors import BadInput
from fbcc.parallel import Streams
from fbcc.runs import Run
from fbcc.training.results import sign
from tune import sampler
from tune.spec import Search
from tune.trials import State, Trial

log = logging.getLogger(__name__)


class Searcher(OptunaSearch):
    """Hands out the interrupted `trials` again, then adds new ones to that list until there are enough.

    OptunaSearch alone would record a stopped trial as complete with its early value, and never close a NaN one.
    """

    def __init__(
        self, search: Search, trials: list[Trial], folder: Path, streams: Streams, run_of: Callable[[Trial], Run]
    ):
        self.search, self.trials, self.folder, self.streams, self.run_of = search, trials, folder, streams, run_of
        self.unfinished = [trial for trial in trials if trial.state == "running"]
        self.live: dict[str, Trial] = {}
        self.asked: dict[int, optuna.Trial] = {}
        storage = optuna.storages.InMemoryStorage()
        super().__init__(
            space=self._define,
            metric=search.objectives,
            mode=["max" if sign(objective) > 0 else "min" for objective in search.objectives],
            # A resumed search must not repeat the first suggestions.
            sampler=sampler.Sampler(seeds.derive(search.base.seed, len(trials), "sampler")),
            storage=storage,
            study_name=search.name,
        )
        self.study = optuna.load_study(study_name=search.name, storage=storage)
        self.study.add_trials(sampler.as_optuna(trial, search) for trial in trials if trial.state != "running")

    def suggest(self, trial_id: str) -> Any:
        while self.unfinished or len(self.trials) < self.search.settings.trials:
            if not self.trials:
                trial = self._add(self.search.space.at(self.search.base.flat()))
            elif self.unfinished:
                trial = self.unfinished.pop(0)
            else:
                super().suggest(f"{trial_id}-{len(self.trials)}")
                trial = self.trials[-1]
            if reason := self._refusal(trial):
                self._end(trial, "rejected", reason)
                continue
            self.live[trial_id] = trial
            return {"number": trial.number, "chosen": trial.chosen, "passed": [task for task, _ in trial.early]}
        return self.FINISHED

    def _define(self, asked: optuna.Trial) -> None:
        trial = self._add(self.search.space.suggest(asked, self.search.base.flat()))
        self.asked[trial.number] = asked

    def _add(self, chosen: dict[str, Any]) -> Trial:
        self.trials.append(Trial(len(self.trials), chosen))
        self.trials[-1].save(self.folder)
        return self.trials[-1]

    def _refusal(self, trial: Trial) -> str | None:
        try:
            config = self.run_of(trial).config
            return self.search.over_limit(config, self.streams.of(config))
        except BadInput as error:
            return str(error)

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if (trial := self.live.get(trial_id)) and "rung" in result:
            trial.early = list((dict(trial.early) | {result["rung"]: result["value"]}).items())
            trial.save(self.folder)

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        result = result or {}
        self.on_trial_result(trial_id, result)  # Tune passes the report on which a trial was stopped only to here.
        trial = self.live.pop(trial_id)
        if error or "failure" in result:
            self._end(trial, "failed", result.get("failure", "its process was lost"))
        elif "values" in result:
            trial.values = dict(zip(self.search.objectives, result["values"], strict=True))
            self._end(trial, "complete")
        else:
            self._end(trial, "pruned", f"ASHA stopped it after task {trial.early[-1][0]}")

    def _end(self, trial: Trial, state: State, reason: str | None = None) -> None:
        trial.state, trial.reason = state, reason
        if state != "rejected":
            run = self.run_of(trial)
            trial.run_id = run.settle(self.streams.of(run.config), state, reason)
        trial.save(self.folder)

        finished = sampler.as_optuna(trial, self.search)
        if asked := self.asked.get(trial.number):
            for task, value in trial.early:
                asked.report(value, task)
            self.study.tell(asked.number, finished.values, finished.state)
        else:
            self.study.add_trial(finished)
        ended = sum(other.state != "running" for other in self.trials)
        outcome = reason or "  ".join(f"{name} {value:.4g}" for name, value in trial.values.items())
        log.info("[%d/%d] %s %s: %s", ended, self.search.settings.trials, trial.name, state, outcome)

    def save(self, checkpoint_path: str) -> None:
        """The trial files are the snapshot."""
