"""Ray Tune's searcher: it hands out a search's trials, and keeps their files as they end."""

import logging
from typing import Any

import ray
from ray.tune import search as ray_search

from fbcc.basics.errors import BadInput
from fbcc.evaluation.results import is_score, shown
from fbcc.experiments.experiment import Failure, Group

from .budget import Budget
from .sampler import Sampler
from .spec import Search
from .trials import State, Trial

log = logging.getLogger(__name__)

SAME_ERRORS = 3


class Searcher(ray_search.Searcher):
    """Hands out the interrupted `trials` again, then adds new ones to that list until there are enough.

    Ray's own OptunaSearch would record a pruned trial as complete with its early value, and never close a NaN one.
    """

    def __init__(self, search: Search, trials: list[Trial], group: Group, budget: Budget):
        super().__init__()
        self.search, self.trials, self.group, self.budget = search, trials, group, budget
        self.sampler = Sampler(search, trials)
        self.interrupted = [trial for trial in trials if trial.state == "running"]
        self.live: dict[str, Trial] = {}  # By Tune's id.
        self.errors: list[Trial] = []  # The latest trials to end, as long as each failed with the same error.
        self.fatal: str | None = None  # An error that every further trial would meet.
        self.is_out_of_time = False

    def suggest(self, trial_id: str) -> Any:
        """None asks Tune to come back later."""
        while not self._should_wait():
            if not (trial := self._next()):
                return self.FINISHED
            if reason := self._refusal(trial):
                self._end(trial, "rejected", reason)
                continue
            self.live[trial_id] = trial
            run = self.search.run_of(trial, self.group)
            self.budget.begin(trial)
            scripted = self._scripted(trial)
            rungs = [task for task, _ in scripted.early] if scripted else self.search.rungs
            rungs = [rung for rung in rungs if rung > max(dict(trial.early), default=0)]
            return {"rungs": rungs, "run": ray.put(run), "stream": self.group.streams.in_ray(run.config)}
        return None

    def should_prune(self, trial_id: str, task: int, value: float) -> bool:
        """Record a trial's first objective after `task`, and judge it. The base preset is never pruned."""
        trial = self.live[trial_id]
        if task in dict(trial.early):  # Its process was lost, and the new one repeats the report.
            return False
        trial.early.append((task, value))
        trial.save(self.group.folder)
        if scripted := self._scripted(trial):
            return scripted.state == "pruned" and task == scripted.early[-1][0]
        return self.sampler.is_behind(trial, task, value) and trial.number > 0

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        if error or result is None:
            return  # A callback calls `fail`, with the cause.
        if "failure" in result:
            self.fail(trial_id, Failure(*result["failure"]))
            return
        trial = self.live.pop(trial_id)
        self.errors = []
        if "values" in result:
            trial.values = dict(zip(self.search.objectives, result["values"], strict=True))
            self._end(trial, "complete")
        else:
            self._end(trial, "pruned", f"ASHA stopped it after task {result['rung']}")

    def fail(self, trial_id: str, failure: Failure) -> None:
        if self.fatal:
            return
        trial = self.live.pop(trial_id)
        self._end(trial, "failed", failure.reason)
        if not failure.diverged:
            self.errors = [*(other for other in self.errors if other.reason == failure.reason), trial]
        if len(self.errors) >= min(SAME_ERRORS, self.search.trials) and not self._blames_a_choice():
            self.fatal = failure.reason
            for blameless in self.errors:  # A resumed search tries them again.
                blameless.state, blameless.reason = "running", None
                blameless.save(self.group.folder)

    def _scripted(self, trial: Trial) -> Trial | None:
        script = self.search.script
        return script.trials[trial.number] if script and trial.number < len(script.trials) else None

    def _should_wait(self) -> bool:
        return bool(self.live) and not self.interrupted and self.sampler.should_wait

    def _next(self) -> Trial | None:
        if self.fatal:
            return None
        if self.interrupted:
            return self.interrupted.pop(0)
        if len(self.trials) >= self.search.trials:
            return None
        if not self.budget.has_room_after(self.trials):
            self.is_out_of_time = True
            return None
        trial = self.sampler.ask(len(self.trials))
        trial.save(self.group.folder)
        self.trials.append(trial)
        return trial

    def _refusal(self, trial: Trial) -> str | None:
        try:
            config = self.search.run_of(trial, self.group).config
            return self.search.over_limit(config, self.group.streams.of(config))
        except BadInput as error:
            return str(error)

    def _blames_a_choice(self) -> bool:
        """Whether the failed trials share a value that none of those that worked has."""
        worked = [trial.chosen.items() for trial in self.trials if trial.state in ("complete", "pruned")]
        failed = [trial.chosen.items() for trial in self.errors]
        shared = [choice for choice in failed[0] if all(choice in choices for choices in failed)]
        return bool(worked) and any(all(choice not in choices for choices in worked) for choice in shared)

    def _end(self, trial: Trial, state: State, reason: str | None = None) -> None:
        trial.state, trial.reason = state, reason
        if state != "rejected":
            run = self.search.run_of(trial, self.group)
            trial.run_id = run.settle(self.group.streams.of(run.config), state, reason)
            trial.seconds = run.seconds()
            self.budget.end(trial)
        trial.save(self.group.folder)
        self.sampler.tell(trial)
        ended = sum(other.state != "running" for other in self.trials)
        outcome = reason or "  ".join(
            f"{name} {shown(value, name)}{'%' if is_score(name) else ''}" for name, value in trial.values.items()
        )
        of_all = f", {max(0, self.budget.left):.0f} s left" if self.budget.is_set else f"/{self.search.trials}"
        log.info("[%d%s] %s %s: %s", ended, of_all, trial.name, state, outcome)

    def save(self, checkpoint_path: str) -> None:
        """The trial files are the snapshot."""

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its configuration for a restore that is never asked for. This would take the images along."""
        return {}
