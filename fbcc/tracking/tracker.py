"""One MLflow run for one continual run.

A thread sends whatever the store lacks, so a slow or absent store never holds training up, and a resumed run
fills gaps without logging anything twice.
"""

import logging
import math
import threading
from collections.abc import Mapping
from pathlib import Path

from mlflow.entities import Metric

from fbcc.basics.version import code_version
from fbcc.config.schema import Section
from fbcc.evaluation import results
from fbcc.tracking import artifacts, views
from fbcc.tracking.store import Store, tolerating_outage
from fbcc.training.events import EpochDone, Event, TaskDone
from fbcc.training.summary import summarise

log = logging.getLogger(__name__)

SECONDS_BETWEEN_SENDS = 3  # Not 5, at which MLflow's server closes an idle connection.
EVENTS_AT_ONCE = 50
# Each event's last metric. The number of its steps in the store says how far the store has got.
EPOCH_MARK, TASK_MARK = "images_per_second", "seconds"


class Tracker:
    """An observer of the training loop. `close` it exactly once."""

    def __init__(
        self,
        store: Store,
        experiment: str,
        config: Section,
        folder: Path,
        tags: Mapping[str, str],
        *,
        with_model: bool = True,
    ):
        """`tags` include the run's name."""
        self.store = store
        self.experiment = experiment
        self.config = config
        self.folder = folder
        self.tags = tags
        self.model = folder / "model" if with_model else None
        self.run_id: str | None = None
        self._start_time = 0  # Of the run in MLflow, in milliseconds.
        self._history: list[Event] = []
        self._sent: int | None = None  # How much of the history the store has; None until it is asked.
        self._closing = threading.Event()
        self._sender = threading.Thread(target=self._keep_sending, daemon=True)
        self._sender.start()

    def __call__(self, event: Event) -> None:
        # Workers that restart send their history again.
        if not self._history or event.position > self._history[-1].position:
            self._history.append(event)

    def close(self, state: str, reason: str | None = None) -> None:
        self._closing.set()
        self._sender.join()
        if state == "interrupted" and self.run_id:  # First, because `ray job stop` allows only three seconds.
            self.store.close_run(self.folder, state)
        with tolerating_outage("record the whole run"):
            run_id = self._send()
            if state == "complete":
                self._send_artifacts(run_id)
            elif state in ("pruned", "failed") and self.tags.get("kind") == "trial":
                self._withdraw_scores(run_id)
            if self._history:  # The run may have begun under an earlier release, or been sent long after it trained.
                versions = dict.fromkeys(event.version for event in self._history)
                self.store.client.set_tag(run_id, "code.version", " ".join(versions))
            self.store.set_state(run_id, state, reason)

    def _keep_sending(self) -> None:
        warned = False
        while True:
            try:
                self._send()
            except Exception as error:  # Whatever the store does, training goes on.
                if not warned:
                    log.warning("MLflow is not answering. Training goes on, and it will catch up. %s", error)
                warned = True
            if self._closing.wait(SECONDS_BETWEEN_SENDS):
                return

    def _send(self) -> str:
        """Open the run if need be, and send the events that the store lacks. Returns the run's id."""
        client = self.store.client
        if self.run_id is None:
            tags = {**self.tags, "code.version": code_version()}
            name = tags.pop("mlflow.runName")
            run = self.store.open_run(self.folder, self.experiment, name, self.config.flat(), tags)
            self.run_id = run.info.run_id
            self._start_time = run.info.start_time

        # Unknown again until this call succeeds: a request that timed out may still have been stored.
        sent, self._sent = self._sent, None
        if sent is None:
            histories = (client.get_metric_history(self.run_id, mark) for mark in (EPOCH_MARK, TASK_MARK))
            sent = sum(len({metric.step for metric in history}) for history in histories)
        while sent < len(self._history):
            end = min(sent + EVENTS_AT_ONCE, len(self._history))
            client.log_batch(self.run_id, [metric for index in range(sent, end) for metric in self._metrics(index)])
            sent = end
        self._sent = sent
        return self.run_id

    def _metrics(self, index: int) -> list[Metric]:
        """One event's metrics. A loss's step counts the epochs of all tasks, and a score's step is its task."""
        event = self._history[index]
        if isinstance(event, EpochDone):
            step = index + 1 - (event.task - self._history[0].task)
            values = {f"loss/{name}": loss for name, loss in event.losses.items()}
            values[EPOCH_MARK] = event.images / event.seconds
        else:
            step = event.task
            values = results.metrics(summarise(self._history[: index + 1]))
        timestamp = max(self._start_time, int(event.at * 1000))  # A shared prefix was trained before this run began.
        return [Metric(name, value, timestamp, step) for name, value in values.items()]

    def _withdraw_scores(self, run_id: str) -> None:
        """End each score with NaN, which sorts last. An early value could sort above every complete trial."""
        if tasks := [event for event in self._history if isinstance(event, TaskDone)]:
            scores = filter(results.is_score, results.metrics(summarise(tasks)))
            self.store.log_metrics(run_id, dict.fromkeys(scores, math.nan), tasks[-1].task + 1)

    def _send_artifacts(self, run_id: str) -> None:
        summary = summarise([event for event in self._history if isinstance(event, TaskDone)])
        artifacts.log(self.store.client, run_id, self.config, summary["scores"], self.model)
        if "kind" not in self.tags or self.tags["kind"] == "learn":  # No search or study ranks it.
            views.save_ranking(self.store.client, self.store.client.get_run(run_id))
        if summary["warnings"]:
            self.store.client.set_tag(run_id, "warnings", "; ".join(summary["warnings"])[:4000])
