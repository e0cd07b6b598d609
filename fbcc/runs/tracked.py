"""A run's events and its ending, on their way to MLflow. MLflow is imported only if tracking is on."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from fbcc.evaluation import results
from fbcc.runs import tracebacks
from fbcc.runs.config import Config
from fbcc.runs.inspection.document import inspect_history
from fbcc.runs.key import RunKey
from fbcc.runs.run import Result, Run
from fbcc.storage.workspace import Workspace
from fbcc.tracking.record import RunRecord, State
from fbcc.training.events import Event

if TYPE_CHECKING:
    from fbcc.tracking.store import Store
    from fbcc.tracking.tracker import Tracker


def open_store(config: Config, workspace: Workspace) -> "Store | None":
    if not config.tracking.enabled:
        return None
    from fbcc.tracking.store import Store

    return Store.for_workspace(workspace)


@contextmanager
def start_tracker(store: "Store | None") -> Iterator["Tracker | None"]:
    if not store:
        yield None
        return
    from fbcc.tracking.tracker import Tracker

    with Tracker(store) as tracker:
        yield tracker


class TrackedRun:
    """An observer that collects a run's history, and hands each new state of the run to the tracker."""

    def __init__(self, run: Run, key: RunKey, tracker: "Tracker | None"):
        self.run, self.key, self.tracker = run, key, tracker
        self.history: list[Event] = []
        config = run.config
        tags = {name: text for name, text in run.tags.items() if name != "mlflow.runName"}
        self.record = RunRecord(
            run.folder,
            experiment=run.experiment or config.tracking.experiment or config.data.title,
            name=run.title,
            params=config.flat(),
            tags=tags | {"data.fingerprint": str(key.fingerprint)},
            # Each of a search's or study's runs would store the same large backbone once more.
            with_model=not (config.has_backbone and tags.keys() & {"search", "study"}),
        )

    def __call__(self, event: Event) -> None:
        # Workers that restart send their history again.
        if not self.history or event.position > self.history[-1].position:
            self.history.append(event)
            self.report("running")

    def report(self, state: State, reason: str | None = None, result: Result | None = None) -> None:
        """Have MLflow show the run in this state. A complete run comes with its `result`."""
        if self.tracker:
            history = tuple(self.history) if self.history or state == "running" else None
            metrics = results.flatten_metrics(result) if result else {}
            record = replace(self.record, state=state, reason=reason, history=history, metrics=metrics)
            if state == "failed":
                record = replace(record, traceback=tracebacks.find(record.folder))
            if result and self.run.tags.get("kind") != "learn":
                record = replace(record, inspect=partial(inspect_history, record.folder))
            self.tracker.update(record)

    def complete(self) -> Result:
        """Report that the run has finished, and return its result."""
        result = self.run.load_result(self.key)
        self.report("complete", result=result)
        return result
