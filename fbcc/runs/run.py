"""One continual run from end to end: training in this process or on Ray, tracking and the result.

Ray and MLflow are imported only when the settings call for them.
"""

import logging
import socket
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import torch

from fbcc import storage
from fbcc.basics.errors import RunFailed
from fbcc.config import plugins
from fbcc.config.code import Digests, differing_here, digests
from fbcc.config.keys import Flat
from fbcc.config.plugins import Plugin
from fbcc.config.reading import to_yaml
from fbcc.data.embedder import Embedder
from fbcc.data.stream import Stream
from fbcc.evaluation import results
from fbcc.migrations import workspaces as migrations
from fbcc.model import folder as model_folder
from fbcc.model.model import Model
from fbcc.runs import identity, plugin_metrics, progress_file
from fbcc.runs.config import Config
from fbcc.runs.progress import progress
from fbcc.runs.streams import embedded
from fbcc.runtime.placement import Placement
from fbcc.runtime.session import perform
from fbcc.storage.workspace import Workspace
from fbcc.training import checkpoints, loop
from fbcc.training.checkpoints import Checkpoint
from fbcc.training.events import Event, Observer, TaskDone
from fbcc.training.summary import summarise

if TYPE_CHECKING:
    from fbcc.tracking.store import Store
    from fbcc.tracking.tracker import Tracker

log = logging.getLogger(__name__)

Result = dict[str, Any]
"""What `fbcc train --json` prints."""
IDLE = Placement(workers=0, cpus=1, gpus=0)
"""For a finished run, which only retells its history."""
SHARED = "shared.json"
FINGERPRINT = "the data's fingerprint"


class Prefixes(Protocol):
    """Checkpoints of first tasks, which the runs of a search or study share while they are identical."""

    def sharing(
        self, run: "Run", stream: Stream, placement: Placement, last_task: int | None
    ) -> AbstractContextManager[Observer]:
        """Bring `run` forward to the longest prefix that another has made. The observer offers it the rest."""


def shared_tasks(run_folder: Path) -> list[int]:
    """The tasks that a run did not have to finish itself."""
    return storage.read_record(run_folder / SHARED)["tasks"] if (run_folder / SHARED).exists() else []


def store_for(config: Config, workspace: Workspace) -> "Store | None":
    if not config.tracking.enabled:
        return None
    from fbcc.tracking.store import Store

    return Store.of(workspace)


def identity_of(config: Config, contents: Flat, stream: Stream) -> Flat:
    """What a resumed run must share."""
    return config.outcome_settings() | contents | {FINGERPRINT: stream.fingerprint}


@dataclass
class Run:
    config: Config
    folder: Path
    store: "Store | None"
    tags: Mapping[str, str] = field(default_factory=dict)
    cache: Prefixes | None = None
    initial: Model | None = None
    """The model that it goes on from, and changes. Without one it starts a new one."""
    used_plugins: list[Plugin] = field(init=False)
    metrics: list[Plugin] = field(init=False)
    contents: Flat = field(init=False)
    code: Digests = field(init=False)

    def __post_init__(self) -> None:
        """Plug-ins and files are looked up where a run is planned. The process that executes it may have neither."""
        self.used_plugins, self.contents = self.config.used_plugins(), self.config.contents()
        self.code, self.metrics = digests(self.used_plugins), plugins.of_kind("metric")

    @property
    def title(self) -> str:
        return self.tags.get("mlflow.runName") or self.config.name or self.folder.name

    @property
    def finished(self) -> bool:
        return (self.folder / "result.json").exists()

    def result(self) -> Result:
        """Of a finished run."""
        stored = storage.read_record(self.folder / "result.json", migrations.result)
        return stored | {"model": str(self.folder / "model")}

    def retold(self, stream: Stream) -> Result:
        """A finished run's result, once MLflow has all of it and the metrics that are loaded now have been added."""
        result = self.result() | {"run_id": self.settle(stream, "complete")}
        return self._with_own_metrics(result, checkpoints.history(self.folder / "checkpoints") if self.metrics else [])

    def seconds(self) -> float:
        """Spent training and scoring so far."""
        if self.finished:
            return self.result()["seconds"]
        return sum(event.seconds for event in checkpoints.history(self.folder / "checkpoints"))

    def require_unchanged(self, stream: Stream) -> None:
        """Refuse a folder that holds a different run."""
        identity.require_unchanged(self.folder, identity_of(self.config, self.contents, stream), self.code)

    def execute(
        self, stream: Stream, placement: Placement, observe: Observer | None = None, last_task: int | None = None
    ) -> Result:
        """Start or resume, and stop early after `last_task`. A finished run only sends MLflow what it lacks."""
        plugins.install(self.used_plugins)
        with storage.exclusive(self.folder):
            identity.claim(self.folder, identity_of(self.config, self.contents, stream), self.code)
            # A whole model is never replaced: its checkpoint may have suffered since, and its user may have curated it.
            has_model = self.finished and model_folder.is_whole(self.folder / "model")
            if has_model and not self._has_last_checkpoint(stream):
                return self.retold(stream)
            storage.write(self.folder / "config.yaml", to_yaml(self.config.model_dump(mode="json")))
            tracker = self._tracker(stream)
            state, reason = "interrupted", None
            try:
                model, reached = self._train(stream, placement, _all(tracker, observe), last_task)
                if last_task is None:
                    reached.restore(model, stream)  # Workers trained copies of it.
                    if not has_model:
                        model_folder.save(model, self.folder / "model", self._sibling_models())
                    state = "complete"
            except Exception as error:
                state, reason = "failed", str(error)
                progress_file.write(self.folder, reason=reason)
                raise
            finally:
                if tracker:
                    tracker.close(state, reason)

            history = [event for event in reached.history if event.task <= (last_task or event.task)]
            result = {
                "run_id": tracker.run_id if tracker else None,
                "model": str(self.folder / "model"),
                "config": self.config.model_dump(mode="json"),
                **summarise(history),
                "shared_tasks": shared_tasks(self.folder),
            }
            if state == "complete":
                result["weights"] = model_folder.weights_checksum(self.folder / "model")[:12]
                storage.write_record(self.folder / "result.json", result)
            return self._with_own_metrics(result, history)

    def _with_own_metrics(self, result: Result, history: list[Event]) -> Result:
        """They are worked out afresh each time, because their code may have changed. A finished run stores them."""
        if not (self.metrics and history and isinstance(last := history[-1], TaskDone)):
            return result
        own = plugin_metrics.after(last, self.metrics)
        scores = {protocol: score | own.get(protocol, {}) for protocol, score in result["scores"].items()}
        measured = result | {"scores": scores}
        if self.finished and measured != result:
            storage.write_record(self.folder / "result.json", measured)
        if self.finished and self.store and result["run_id"]:
            self.store.update_metrics(result["run_id"], results.metrics(measured), step=last.task)
        return measured

    def execute_alone(self, stream: Stream, placement: Placement) -> Result:
        """`execute`, showing its progress."""
        with progress(self.config.train, stream) as show:
            return self.execute(stream, placement, show)

    def _train(
        self, stream: Stream, placement: Placement, observe: Observer, last_task: int | None
    ) -> tuple[Model, Checkpoint]:
        epochs = {task: self.config.train.epochs_in(task) for task in stream.numbered}
        note = progress_file.of_training(self.folder, epochs)
        model = self.initial or Model.new(self.config.planned_for(stream), stream.shape, scored=True)
        if model.backbone and not stream.holds_rows and not self._has_last_checkpoint(stream):
            log.info("Embedding the images with the frozen teacher")
            stream = embedded(stream, Embedder(model.backbone), self.config.scale, placement)
        job = partial(_train_on_worker, model, stream, self.folder, self.code, last_task)
        with self._sharing(stream, placement, last_task) as offer:
            return model, perform(job, IDLE if self.finished else placement, _all(offer, observe, note))

    def mark(self, state: str, reason: str | None = None) -> None:
        """Close the MLflow run from outside, for a process that was stopped or lost."""
        if reason:
            progress_file.write(self.folder, reason=reason)
        if self.store:
            self.store.close_run(self.folder, state, reason)

    def settle(self, stream: Stream, state: str, reason: str | None = None) -> str | None:
        """Make MLflow agree that the run ended so, and send whatever an outage kept from it. Returns the run's id."""
        if self.store and (run_id := self.store.settled(self.folder, state, self.tags)):
            return run_id
        if not (tracker := self._tracker(stream)):
            return None
        for event in checkpoints.history(self.folder / "checkpoints"):
            tracker(event)
        tracker.close(state, reason)
        return tracker.run_id

    def _sibling_models(self) -> Iterator[Path]:
        yield from self.folder.parent.glob("*/model")

    def _has_last_checkpoint(self, stream: Stream) -> bool:
        history = checkpoints.newest(self.folder / "checkpoints").history
        return bool(history) and isinstance(history[-1], TaskDone) and history[-1].task == max(stream.numbered)

    def _sharing(
        self, stream: Stream, placement: Placement, last_task: int | None
    ) -> AbstractContextManager[Observer | None]:
        return self.cache.sharing(self, stream, placement, last_task) if self.cache else nullcontext()

    def _tracker(self, stream: Stream) -> "Tracker | None":
        if not self.store:
            return None
        from fbcc.tracking.tracker import Tracker

        tags = {**self.tags, "mlflow.runName": self.title, "data.fingerprint": stream.fingerprint}
        experiment = self.config.tracking.experiment or self.config.data.name
        # Each of a search's or study's runs would store the same large backbone once more.
        with_model = not (self.config.has_backbone and self.tags.keys() & {"search", "study"})
        return Tracker(self.store, experiment, self.config, self.folder, tags, with_model=with_model)


def _all(*observers: Observer | None) -> Observer:
    def tell(event: Event) -> None:
        for observer in filter(None, observers):
            observer(event)

    return tell


def _train_on_worker(
    model: Model,
    stream: Stream,
    folder: Path,
    code: Digests,
    last_task: int | None,
    device: torch.device,
    observe: Observer,
) -> Checkpoint:
    identity.require_visible(folder)
    if differing := differing_here(code):
        raise RunFailed(
            f"{' and '.join(differing)} on {socket.gethostname()} is not as it was where this command began"
        )
    return loop.train(model, stream, folder / "checkpoints", device, observe, last_task)
