"""The process in which Ray Tune runs one job after another. It imports neither MLflow nor Optuna."""

import gc
import threading
import time
from dataclasses import dataclass, field, replace
from functools import cache
from queue import Empty, SimpleQueue
from typing import Any

import ray
from ray.tune import Trainable

from fbcc.data.table import Table
from fbcc.experiments.executor import Ending, Job, attempt, describe_failure, import_libraries
from fbcc.runs.run import Pruned
from fbcc.training.events import Event, TaskDone

SECONDS_BETWEEN_REPORTS = 2


@dataclass
class Report:
    """What a job has done since its last report."""

    events: list[Event] = field(default_factory=list)
    ending: Ending | None = None


@cache
def _warm_up() -> None:
    """Import everything, and keep the collector from ever visiting it again."""
    import_libraries()
    gc.freeze()


class Worker(Trainable):
    """Trains in a thread, and reports from `step`. At a rung the thread waits for the next step, or to be stopped.

    Tune's function API would stop a run without unwinding it, and so leave its locks and its workers behind.
    """

    def setup(self, config: dict[str, Any]) -> None:
        self.messages: SimpleQueue[Event | Ending] = SimpleQueue()
        self.may_go_on: SimpleQueue[bool] = SimpleQueue()
        self.rungs, self.is_at_rung = config["rungs"], False
        self.thread = threading.Thread(target=self._run, args=[config["order"]], daemon=True)
        self.thread.start()

    def step(self) -> dict[str, Any]:
        if self.is_at_rung:
            self.is_at_rung = False
            self.may_go_on.put(True)
        report, deadline = Report(), time.monotonic() + SECONDS_BETWEEN_REPORTS
        while not (report.ending or self.is_at_rung or time.monotonic() > deadline):
            try:
                message = self.messages.get(timeout=SECONDS_BETWEEN_REPORTS)
            except Empty:
                break
            if isinstance(message, Ending):
                report.ending = message
            else:
                report.events.append(message)
                self.is_at_rung = self._is_rung(message)
        return {"report": report}

    def cleanup(self) -> None:
        """Unwind a run that was pruned. One that is still training ends with the process."""
        if self.is_at_rung:
            self.may_go_on.put(False)
            self.thread.join()

    def reset_config(self, config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(config)
        return True

    def _run(self, order: ray.ObjectRef) -> None:
        try:
            job, placement = ray.get(order)
            if placement.workers == 1:
                _warm_up()
            ending = attempt(_fetch_tables(job), placement, self._observe)
        except BaseException as error:  # Such as a plug-in's import that this node lacks, or its call to sys.exit.
            ending = describe_failure(error)
        self.messages.put(ending)

    def _observe(self, event: Event) -> None:
        self.messages.put(event)
        if self._is_rung(event) and not self.may_go_on.get():
            raise Pruned

    def _is_rung(self, event: Event) -> bool:
        return isinstance(event, TaskDone) and event.task in self.rungs


def _fetch_tables(job: Job) -> Job:
    """Replace the references in a job's tables by their blocks, which are mapped from Ray's shared memory."""

    def fetch(table: Table) -> Table:
        references: list[Any] = table.blocks
        return Table(ray.get(references))

    return replace(job, stream=job.stream.map_tables(fetch))
