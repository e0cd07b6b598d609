"""The executor on Ray. Each job is a trial of one Ray Tune experiment, whose processes stay warm to the end.

Tune wants to own the main loop, so it runs in a thread. That thread and the caller's take turns: Tune runs only while
the caller is in `wait`, and stands still from each report to the next `wait`. So they need no lock.

Tune ends a process as soon as it has no trial. So a trial whose job has ended stays *idle*, and is stopped only in the
very step that gives its process the next job.
"""

import io
import threading
import time
from collections import deque
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass, replace
from queue import SimpleQueue
from typing import Any

import numpy as np
import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from fbcc import storage
from fbcc.basics.errors import RunFailed
from fbcc.data.table import Table
from fbcc.experiments.executor import Ending, Job, describe_failure
from fbcc.experiments.ray_worker import Report, Worker
from fbcc.runs.run import Pruned
from fbcc.runtime.placement import Placement
from fbcc.runtime.session import count_runs_at_once
from fbcc.training.events import Observer

MOST_IDLE_SECONDS = 60
"""A process that has had no job for this long ends, so that an autoscaler can give its machine back."""


@dataclass
class Submission:
    job: Job
    observe: Observer
    config: dict[str, Any]
    """What a `Worker` is set up with."""
    losses: int = 0


class RayExecutor:
    def __init__(self, placement: Placement):
        self.placement = placement
        self._shared: dict[int, tuple[np.ndarray, ray.ObjectRef]] = {}
        self._tuning: Tuning | None = None

    def count_slots(self) -> int:
        return count_runs_at_once(self.placement)

    def submit(self, job: Job, observe: Observer) -> None:
        self._tuning = self._tuning or Tuning(self.placement)
        portable = replace(job, stream=job.stream.map_tables(self._share))
        config = {"order": ray.put((portable, self.placement)), "rungs": list(job.rungs)}
        self._tuning.queue.append(Submission(job, observe, config))

    def wait(self) -> tuple[Job, Ending]:
        assert self._tuning
        while True:
            trial_id, report = self._tuning.run_until_report()
            submission = self._tuning.running[trial_id]
            try:
                for event in report.events:
                    submission.observe(event)
            except Pruned as pruned:
                report.ending = Ending("pruned", str(pruned))
            if report.ending:
                del self._tuning.running[trial_id]
                return submission.job, report.ending

    def release(self) -> None:
        if self._tuning:
            self._tuning.close()
        self._tuning = None

    def _share(self, table: Table) -> Table:
        """Return a table of references. Each block goes into Ray's object store once, for all jobs."""
        for block in table.blocks:
            if id(block) not in self._shared:
                self._shared[id(block)] = block, ray.put(block)
        references: list[Any] = [self._shared[id(block)][1] for block in table.blocks]
        return Table(references)


class Tuning:
    """One `Tuner.fit`, and the state that it shares with the caller."""

    def __init__(self, placement: Placement):
        self.placement = placement
        self.queue: deque[Submission] = deque()
        self.running: dict[str, Submission] = {}
        self.idle_since: dict[tune.experiment.Trial, float] = {}
        self.to_reuse: tune.experiment.Trial | None = None
        self.is_closing = False
        self._reports: SimpleQueue[tuple[str, Report] | BaseException] = SimpleQueue()
        self._turns: SimpleQueue[None] = SimpleQueue()
        self._cleanup = ExitStack()
        self._cleanup.enter_context(redirect_stdout(io.StringIO()))  # Even when quiet, Tune advertises its own folder.
        self._thread = threading.Thread(target=self._fit, daemon=True)
        self._thread.start()

    def run_until_report(self) -> tuple[str, Report]:
        """Give Tune its turn, from the caller's thread."""
        self._turns.put(None)
        message = self._reports.get()
        if isinstance(message, BaseException):
            raise RunFailed(f"Ray Tune stopped: {message}") from message
        return message

    def deliver(self, trial_id: str, report: Report) -> None:
        """Give the caller its turn, from Tune's thread."""
        if not self.is_closing:
            self._reports.put((trial_id, report))
            self._turns.get()

    def close(self) -> None:
        self.is_closing = True
        self._turns.put(None)
        with self._cleanup:
            self._thread.join()

    def _fit(self) -> None:
        self._turns.get()
        try:
            with (
                storage.temporary_folder() as scratch
            ):  # The runs' own folders are the record, and Tune's is thrown away.
                self._build_tuner(str(scratch)).fit()
        except BaseException as error:
            self._reports.put(error)

    def _build_tuner(self, folder: str) -> tune.Tuner:
        is_lone = self.placement.workers == 1
        # A process that only waits on its workers holds no core, or they could never get theirs. Tune needs something.
        bundle = {"CPU": self.placement.cpus, "GPU": self.placement.gpus} if is_lone else {"memory": 2.0**20}
        return tune.Tuner(
            tune.with_resources(Worker, tune.PlacementGroupFactory([bundle])),
            tune_config=tune.TuneConfig(
                search_alg=JobSearcher(self),
                scheduler=JobScheduler(self),
                num_samples=-1,
                reuse_actors=is_lone,  # With nested Ray Train it can hang.
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="ray",
                storage_path=folder,
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Tune pickles its searcher and scheduler, for a restore that is never asked for."""
        return object, ()


class JobSearcher(Searcher):
    """Hands Tune the submitted jobs. A search's `Sampler` has already asked Optuna for their settings."""

    def __init__(self, tuning: Tuning):
        super().__init__()
        self.tuning = tuning

    def suggest(self, trial_id: str) -> Any:
        tuning = self.tuning
        if tuning.is_closing:
            return self.FINISHED
        if not tuning.queue or tuning.to_reuse:  # Tune passes on only one process in each step.
            return None
        if tuning.idle_since:
            tuning.to_reuse, _ = tuning.idle_since.popitem()
        tuning.running[trial_id] = tuning.queue.popleft()
        return tuning.running[trial_id].config

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Do nothing, because the scheduler has delivered every report."""

    def save(self, checkpoint_path: str) -> None:
        """Do nothing, because Tune is never restored."""


class JobScheduler(FIFOScheduler):
    """Delivers the workers' reports, and decides when each trial stops."""

    def __init__(self, tuning: Tuning):
        super().__init__()
        self.tuning = tuning

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        tuning = self.tuning
        tuning.deliver(trial.trial_id, result["report"])
        if trial.trial_id in tuning.running:
            return self.CONTINUE
        if tuning.placement.workers > 1:
            return self.STOP
        tuning.idle_since[trial] = time.monotonic()
        return self.NOOP

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        """Submit a job again if its process was lost. It then resumes from its checkpoint."""
        tuning, error = self.tuning, trial.get_pickled_error()
        tuning.idle_since.pop(trial, None)
        if not (submission := tuning.running.get(trial.trial_id)):
            return
        submission.losses += 1
        if cause := getattr(error, "cause", None):  # Code failed, such as a node's import of fbcc, and would again.
            tuning.deliver(trial.trial_id, Report(ending=describe_failure(cause)))
        elif submission.losses > tuning.placement.retries:
            reason = f"its process was lost: {error}" if error else "its process was lost"
            tuning.deliver(trial.trial_id, Report(ending=Ending("failed", reason)))
        else:
            tuning.queue.appendleft(tuning.running.pop(trial.trial_id))

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        """Stop the trials that are due, so that the chosen one can take a process over. Tune calls this every step."""
        tuning, now = self.tuning, time.monotonic()
        due = [trial for trial, since in tuning.idle_since.items() if now - since > MOST_IDLE_SECONDS]
        for trial in tune_controller.get_trials() if tuning.is_closing else filter(None, [tuning.to_reuse, *due]):
            tuning.idle_since.pop(trial, None)
            tune_controller.stop_trial(trial)
        tuning.to_reuse = None
        return super().choose_trial_to_run(tune_controller)
