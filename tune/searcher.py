"""Ray Tune's OptunaSearch, made to keep the trial files and to tell Optuna the truth about how trials end."""

import logging
from typing import Any

import optuna
import ray
from ray.tune.search.optuna import OptunaSearch

from fbcc.basics import seeds
from fbcc.basics.errors import BadInput
from fbcc.groups.group import Failure, Group
from fbcc.training.results import sign

from . import sampler
from .spec import Search
from .trials import State, Trial

log = logging.getLogger(__name__)

SAME_ERRORS = 3


class Searcher(OptunaSearch):
    """Hands out the interrupted `trials` again, then adds new ones to that list until there are enough.

    OptunaSearch alone would record a stopped trial as complete with its early value, and never close a NaN one.
    """

    def __init__(self, search: Search, trials: list[Trial], group: Group):
        self.search, self.trials, self.group, self.folder = search, trials, group, group.folder
        self.fatal: str | None = None  # An error that every further trial would meet.
        self.errors: list[Trial] = []  # The latest trials to end, as long as each failed with the same error.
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
        while not self.fatal and (self.unfinished or len(self.trials) < self.search.settings.trials):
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
            self.live[trial_id], run = trial, self.search.run_of(trial, self.group)
            rungs = [rung for rung in self.search.rungs if rung not in dict(trial.early)]
            return {
                "number": trial.number,
                "rungs": rungs,
                "run": ray.put(run),
                "stream": self.group.streams.in_ray(run.config),
            }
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
            config = self.search.run_of(trial, self.group).config
            return self.search.over_limit(config, self.group.streams.of(config))
        except BadInput as error:
            return str(error)

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if (trial := self.live.get(trial_id)) and "rung" in result:
            trial.early = list((dict(trial.early) | {result["rung"]: result["value"]}).items())
            trial.save(self.folder)

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        if error:
            return  # `fail` follows, with the cause.
        result = result or {}
        if "failure" in result:
            self.fail(trial_id, Failure(*result["failure"]))
            return
        self.on_trial_result(trial_id, result)  # Tune passes the report on which a trial was stopped only to here.
        trial, self.errors = self.live.pop(trial_id), []
        if "values" in result:
            trial.values = dict(zip(self.search.objectives, result["values"], strict=True))
            self._end(trial, "complete")
        else:
            self._end(trial, "pruned", f"ASHA stopped it after task {trial.early[-1][0]}")

    def fail(self, trial_id: str, failure: Failure) -> None:
        if self.fatal:
            return
        trial = self.live.pop(trial_id)
        self._end(trial, "failed", failure.reason)
        if not failure.diverged:
            self.errors = [*(other for other in self.errors if other.reason == failure.reason), trial]
        if len(self.errors) >= min(SAME_ERRORS, self.search.settings.trials) and not self._blames_a_choice():
            self.fatal = failure.reason
            for each in self.errors:  # It was not their fault, so a resumed search tries them again.
                each.state, each.reason = "running", None
                each.save(self.folder)

    def _blames_a_choice(self) -> bool:
        """Whether the failed trials share a value that none of those that worked has."""
        worked = [trial.chosen for trial in self.trials if trial.state in ("complete", "pruned")]
        common = [
            pair for pair in self.errors[0].chosen.items() if all(pair in each.chosen.items() for each in self.errors)
        ]
        return bool(worked) and any(all(pair not in chosen.items() for chosen in worked) for pair in common)

    def _end(self, trial: Trial, state: State, reason: str | None = None) -> None:
        trial.state, trial.reason = state, reason
        if state != "rejected":
            run = self.search.run_of(trial, self.group)
            trial.run_id = run.settle(self.group.streams.of(run.config), state, reason)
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

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its configuration for a restore that is never asked for. This would take the images along."""
        return {}
