"""Running a search's trials: Optuna chooses and prunes them, the executor runs them, and their files record them."""

import logging
import math
from functools import partial
from pathlib import Path

from fbcc.basics.errors import BadInput, RunFailed
from fbcc.evaluation import results
from fbcc.experiments.executor import Ending
from fbcc.experiments.experiment import Experiment
from fbcc.runs import tracebacks
from fbcc.runs.run import Pruned, Result, add_plugin_metrics
from fbcc.runs.tracked import TrackedRun
from fbcc.tracking.record import read_run_id
from fbcc.training.events import Event
from fbcc.training.summary import summarise

from .budget import Budget
from .sampler import Sampler
from .spec import Search
from .trials import State, Trial

log = logging.getLogger(__name__)

SAME_ERRORS = 3
"""This many failures in a row with one error stop the search."""


def explore(search: Search, trials: list[Trial], experiment: Experiment, budget: Budget) -> None:
    """Bring `trials` to the requested number, or as far as the budget allows, none of them still running."""
    runner = experiment.runner
    trained = [trial for trial in trials if trial.state not in ("running", "rejected") and search.is_inside(trial)]
    for trial in trained:  # This also refuses a trial whose data or code has changed.
        tracked = runner.track(search.plan_run(trial, experiment))
        _report(tracked, trial)
        trial.seconds = trial.seconds or sum(event.seconds for event in tracked.run.read_history())

    if any(trial.state == "running" for trial in trials) or _has_room(search, trials, budget):
        experiment.expect(stage="preparing the images")
        runner.embed(map(search.configure_trial, search.list_embeddings(experiment.streams)))
        experiment.expect(stage="trying settings")
        Exploration(search, trials, experiment, budget).run()

    runner.flush()
    for trial in trials if experiment.store else ():
        if (run_id := read_run_id(experiment.folder / "runs" / trial.name)) != trial.run_id:
            trial.run_id = run_id
            trial.save(experiment.folder)


class Exploration:
    """Resumes the interrupted `trials`, and then adds new ones to that list until there are enough."""

    def __init__(self, search: Search, trials: list[Trial], experiment: Experiment, budget: Budget):
        self.search, self.trials, self.experiment, self.budget = search, trials, experiment, budget
        self.sampler = Sampler(search, trials)
        self.interrupted = [trial for trial in trials if trial.state == "running"]
        self.running: dict[Path, Trial] = {}
        self.failed_alike: list[Trial] = []  # The latest trials to end, as long as each failed with the same error.

    def run(self) -> None:
        runner = self.experiment.runner
        while True:
            slots = min(runner.executor.count_slots(), self.sampler.most_at_once)
            while len(self.running) < slots and (trial := self._choose_next()):
                self._start(trial)
            if not self.running:
                return
            tracked, ending = runner.wait()
            self._finish(self.running.pop(tracked.run.folder), tracked, ending)

    def _choose_next(self) -> Trial | None:
        if self.interrupted:
            return self.interrupted.pop(0)
        if (self.running and self.sampler.should_wait) or not _has_room(self.search, self.trials, self.budget):
            return None
        trial = self.sampler.ask(len(self.trials))
        trial.save(self.experiment.folder)
        self.trials.append(trial)
        return trial

    def _start(self, trial: Trial) -> None:
        try:
            run = self.search.plan_run(trial, self.experiment)
            self.search.require_within_limits(run.config, self.experiment.streams)
        except BadInput as refusal:
            self._record(trial, "rejected", str(refusal))
            return
        followed = self._get_followed(trial)
        rungs = [task for task, _ in followed.early] if followed else self.search.rungs
        rungs = [rung for rung in rungs if rung > max(dict(trial.early), default=0)]
        self.budget.begin(trial)
        self.running[run.folder] = trial
        self.experiment.runner.submit(run, rungs, partial(self._judge, trial))

    def _judge(self, trial: Trial, history: list[Event]) -> None:
        """Record a trial's first objective at a rung, and prune it if it is behind. The base preset is never pruned."""
        task = history[-1].task
        value = self._read_objectives(add_plugin_metrics(summarise(history), history))[self.search.objectives[0]]
        # A process that was lost is followed by one that repeats the reports.
        if task in dict(trial.early) or not math.isfinite(value):
            return
        trial.early.append((task, value))
        trial.save(self.experiment.folder)
        if followed := self._get_followed(trial):
            is_behind = followed.state == "pruned" and task == followed.early[-1][0]
        else:
            is_behind = self.sampler.is_behind(trial, task, value) and trial.number > 0
        if is_behind:
            raise Pruned(f"ASHA stopped it after task {task}")

    def _finish(self, trial: Trial, tracked: TrackedRun, ending: Ending) -> None:
        trial.seconds = sum(event.seconds for event in tracked.history)
        if ending.state == "complete":
            result = tracked.run.load_result(tracked.key)
            values, trial.seconds = self._read_objectives(result), result["seconds"]
            if all(map(math.isfinite, values.values())):
                trial.values = values
            else:
                ending = Ending("failed", "an objective has no value", diverged=True)
        trial.state = ending.state
        self.budget.end(trial)
        self._record(trial, ending.state, ending.reason)
        _report(tracked, trial)

        if ending.state != "failed":
            self.failed_alike = []
        elif not ending.diverged:
            self.failed_alike = [*(other for other in self.failed_alike if other.reason == trial.reason), trial]
            self._require_no_recurring_error(str(trial.reason))

    def _require_no_recurring_error(self, reason: str) -> None:
        """Stop the search at an error that every further trial would meet."""
        if len(self.failed_alike) < min(SAME_ERRORS, self.search.trials) or self._is_choice_to_blame():
            return
        for blameless in self.failed_alike:  # A resumed search tries them again.
            blameless.state, blameless.reason = "running", None
            blameless.save(self.experiment.folder)
        raise RunFailed(
            f"{reason}\nThat would recur, so the search has stopped. To go on, add name={self.search.resumes_as}"
        )

    def _is_choice_to_blame(self) -> bool:
        """Return whether the failed trials share a value that none of those that worked has."""
        worked = [trial.chosen.items() for trial in self.trials if trial.state in ("complete", "pruned")]
        failed = [trial.chosen.items() for trial in self.failed_alike]
        shared = [choice for choice in failed[0] if all(choice in choices for choices in failed)]
        return bool(worked) and any(all(choice not in choices for choices in worked) for choice in shared)

    def _record(self, trial: Trial, state: State, reason: str | None) -> None:
        """Tell the trial's file, Optuna and the user how it ended."""
        trial.state, trial.reason = state, reason
        trial.save(self.experiment.folder)
        self.sampler.tell(trial)
        ended = sum(other.state != "running" for other in self.trials)
        scores = [
            f"{name} {results.format_metric(value, name)}{'%' if results.is_score(name) else ''}"
            for name, value in trial.values.items()
        ]
        of_all = f", {max(0, self.budget.left):.0f} s left" if self.budget.is_set else f"/{self.search.trials}"
        outcome = (reason or "  ".join(scores)) + tracebacks.point_to(self.experiment.folder / "runs" / trial.name)
        log.info("[%d%s] %s %s: %s", ended, of_all, trial.name, state, outcome)

    def _read_objectives(self, result: Result) -> dict[str, float]:
        metrics = results.flatten_metrics(result)
        return {objective: metrics.get(objective, math.nan) for objective in self.search.objectives}

    def _get_followed(self, trial: Trial) -> Trial | None:
        """Return the trial of another search that this one repeats, under the setting `follow`."""
        recording = self.search.recording
        return recording.trials[trial.number] if recording and trial.number < len(recording.trials) else None


def _has_room(search: Search, trials: list[Trial], budget: Budget) -> bool:
    return len(trials) < search.trials and budget.has_room_after(trials)


def _report(tracked: TrackedRun, trial: Trial) -> None:
    """Have MLflow show how a trial ended."""
    if trial.state == "complete":
        tracked.complete()
    elif trial.state in ("pruned", "failed"):
        tracked.report(trial.state, trial.reason)
