"""One continual run: training in this process or on Ray Train, and storing its model and its result."""

import socket
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import torch

from fbcc import storage
from fbcc.basics.errors import RunFailed
from fbcc.config import plugins
from fbcc.config.code import Digests, find_mismatches
from fbcc.config.plugins import Plugin
from fbcc.config.reading import to_yaml
from fbcc.data.stream import Stream
from fbcc.migrations import workspaces as migrations
from fbcc.model import folder as model_folder
from fbcc.model.model import Model
from fbcc.networks.backbone import Backbone
from fbcc.runs import plugin_metrics, predictions_file, progress_file
from fbcc.runs.config import Config
from fbcc.runs.identity import require_visible
from fbcc.runs.key import RunKey
from fbcc.runtime.placement import Placement
from fbcc.runtime.session import run_job
from fbcc.tracking.record import read_run_id
from fbcc.training import checkpoints, loop
from fbcc.training.checkpoints import Checkpoint
from fbcc.training.events import Event, Observer, TaskDone
from fbcc.training.summary import summarise

Result = dict[str, Any]
"""What `fbcc train --json` prints."""

IDLE = Placement(workers=0, cpus=1, gpus=0)
"""The placement of a finished run, which only replays its history."""

SHARED = "shared.json"


class Pruned(Exception):
    """An observer raises this to stop a run that has not failed."""


class Prefixes(Protocol):
    """Checkpoints of first tasks, which the runs of an experiment share while they are identical."""

    def share(self, key: RunKey, folder: Path, tasks: int, placement: Placement) -> AbstractContextManager[Observer]:
        """Bring a run forward to the longest prefix that another has made. The observer offers it the rest."""


def read_shared_tasks(run_folder: Path) -> list[int]:
    """Return the tasks that a run did not have to finish itself."""
    return storage.read_record(run_folder / SHARED)["tasks"] if (run_folder / SHARED).exists() else []


@dataclass
class Run:
    config: Config
    folder: Path
    tags: Mapping[str, str] = field(default_factory=dict)
    """The run's tags in MLflow."""
    prefixes: Prefixes | None = None
    initial: Model | None = None
    """The model that it goes on from, and changes. Without one it starts a new one."""
    experiment: str | None = None
    """The MLflow experiment of the search or study that it belongs to."""
    plugins: list[Plugin] = field(init=False)

    def __post_init__(self) -> None:
        self.plugins = self.config.find_plugins()  # The process that executes the run may not have their files.

    @property
    def title(self) -> str:
        return self.tags.get("mlflow.runName") or self.config.name or self.folder.name

    @property
    def is_finished(self) -> bool:
        return (self.folder / "result.json").exists()

    def read_history(self) -> list[Event]:
        return checkpoints.read_history(self.folder / "checkpoints")

    def load_result(self, key: RunKey) -> Result:
        """Return a finished run's result, with its id in MLflow and the metrics of the plug-ins that are loaded now."""
        key.require_match(self.folder)
        stored = storage.read_record(self.folder / "result.json", migrations.result)
        stored["model"] = str(self.folder / "model")
        result = stored | {"run_id": read_run_id(self.folder) if self.config.tracking.enabled else None}
        if plugins.list_by_kind("metric"):
            result = add_plugin_metrics(result, self.read_history())
        if result["scores"] != stored["scores"] or result["run_id"] not in (None, stored["run_id"]):
            storage.write_record(self.folder / "result.json", result)
        return result

    @contextmanager
    def lock(self, key: RunKey) -> Iterator[None]:
        """Hold the run's folder. One that holds a different run is refused."""
        with storage.lock_for_writing(self.folder):
            key.store(self.folder)
            yield

    def train(
        self, key: RunKey, stream: Stream, backbone: Backbone | None, placement: Placement, observe: Observer
    ) -> None:
        """Start or resume the locked run, and store its model and result. `stream` holds any backbone's rows."""
        plugins.install(self.plugins)
        has_model = self._has_model()
        if has_model and not self._has_last_checkpoint(stream):
            return
        storage.write(self.folder / "config.yaml", to_yaml(self.config.model_dump(mode="json")))
        model = self.initial or Model.new(self.config.planned_for(stream), stream.shape, backbone, scored=True)
        try:
            reached = self._run_loop(key, model, stream, placement, observe)
            if placement.workers:  # They trained copies of the model.
                reached.restore(model, stream)
            if not has_model:  # A whole model is never replaced, because its user may have curated it.
                model_folder.save(model, self.folder / "model", self._find_sibling_models())
        except Pruned:
            raise
        except Exception as error:
            progress_file.write(self.folder, reason=str(error))
            raise
        last_task = reached.history[-1]
        assert isinstance(last_task, TaskDone)
        predictions_file.write(self.folder, stream, last_task.evaluation, only_reserved=self.config.data.only_reserved)
        result = {
            "run_id": read_run_id(self.folder),
            "model": str(self.folder / "model"),
            "config": self.config.model_dump(mode="json"),
            **summarise(reached.history),
            "shared_tasks": read_shared_tasks(self.folder),
            "weights": model_folder.read_weights_checksum(self.folder / "model")[:12],
        }
        storage.write_record(self.folder / "result.json", result)

    def has_tasks_left(self, stream: Stream) -> bool:
        return not (self._has_last_checkpoint(stream) or self._has_model())

    def _find_sibling_models(self) -> Iterator[Path]:
        yield from self.folder.parent.glob("*/model")

    def _has_model(self) -> bool:
        return self.is_finished and model_folder.is_whole(self.folder / "model")

    def _has_last_checkpoint(self, stream: Stream) -> bool:
        history = checkpoints.load_newest(self.folder / "checkpoints").history
        return bool(history) and isinstance(history[-1], TaskDone) and history[-1].task == max(stream.numbered)

    def _run_loop(
        self, key: RunKey, model: Model, stream: Stream, placement: Placement, observe: Observer
    ) -> Checkpoint:
        epochs = {task: self.config.train.epochs_in(task) for task in stream.numbered}
        note_progress = progress_file.make_observer(self.folder, epochs)
        sharing = self.prefixes and self.prefixes.share(key, self.folder, len(stream.tasks), placement)
        with sharing or nullcontext() as offer_prefix:

            def tell_all(event: Event) -> None:
                for observer in filter(None, [offer_prefix, note_progress, observe]):
                    observer(event)

            return run_job(partial(_train_on_worker, model, stream, self.folder, key.code), placement, tell_all)


def add_plugin_metrics(summary: Result, history: list[Event]) -> Result:
    """Return the summary of `history` with users' metrics. They are computed afresh, as their code may have changed."""
    if not (history and isinstance(last := history[-1], TaskDone)):
        return summary
    added = plugin_metrics.compute_after_task(last, plugins.list_by_kind("metric"))
    scores = {protocol: score | added.get(protocol, {}) for protocol, score in summary["scores"].items()}
    return summary | {"scores": scores}


def _train_on_worker(
    model: Model, stream: Stream, folder: Path, code: Digests, device: torch.device, observe: Observer
) -> Checkpoint:
    require_visible(folder)
    if differing := find_mismatches(code):
        raise RunFailed(
            f"{' and '.join(differing)} on {socket.gethostname()} is not as it was where this command began"
        )
    return loop.train(model, stream, folder / "checkpoints", device, observe)
