"""One continual run from end to end: checks, training in this process or on Ray, tracking and the result.

Ray and MLflow are imported only when the settings call for them.
"""

import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import torch

from fbcc import prefixes, settings, storage
from fbcc.config import Config, ScaleSettings
from fbcc.data.stream import Sample, Stream, Task
from fbcc.errors import BadInput, RunFailed
from fbcc.evaluation.protocols import evaluate
from fbcc.runtime.placement import Placement, given_cluster, place
from fbcc.training import checkpoints, loop, results
from fbcc.training.events import Event, Observer, TaskDone
from fbcc.workspace import IDENTITY, Workspace, require_unchanged

if TYPE_CHECKING:
    from fbcc.tracking.store import Store
    from fbcc.tracking.tracker import Tracker

Result = dict[str, Any]
"""What `fbcc train --json` prints."""
T = TypeVar("T")
IDLE = Placement(workers=0, cpus=1, gpus=0)
"""For a finished run, which only retells its history."""


def check(config: Config, stream: Stream) -> dict[str, int]:
    """Refuse what cannot train on `stream`. Returns the parameter counts that the run would end with."""
    require_work_for_each_worker(config, min(len(task.images) for task in stream.tasks))
    method = config.planned_for(stream).build(stream.shape)
    method.fetch_pretrained_weights()
    for task in stream.tasks:
        method.start_task(task.clusters)
    return results.with_total(method.parameter_counts())


def require_work_for_each_worker(config: Config, images: int) -> None:
    if config.scale.workers > 1 and (reason := config.method.why_one_worker):
        raise BadInput(f"{config.method.name} cannot use scale.workers={config.scale.workers}: {reason}")
    if (batch := min(config.train.batch_size, images)) < config.scale.workers:
        raise BadInput(f"scale.workers={config.scale.workers} is more than the {batch} images of the smallest batch")


def metric_names(config: Config, stream: Stream) -> list[str]:
    """The metrics that a run would end with, found by scoring an untrained model on a few images."""

    def few(task: Task) -> Task:
        images, labels = task.scored
        scored = Sample(images[:8], None if labels is None else labels[:8])
        return replace(task, images=task.images[:8], scored=scored, reserved=None, parts=tuple(map(few, task.parts)))

    tasks = [few(task) for task in stream.tasks]
    method = config.planned_for(stream).build(stream.shape, [task.clusters for task in tasks]).eval()
    evaluation = evaluate(method, tasks, torch.device("cpu"), config.scoring.spectral)
    done = TaskDone(len(tasks), evaluation, results.with_total(method.parameter_counts()), 0, method.stored())
    return list(results.metrics(results.summarise([done] * len(tasks))))


def store_for(config: Config, workspace: Workspace) -> "Store | None":
    if not config.tracking.enabled:
        return None
    from fbcc.tracking.store import Store

    return Store.of(workspace)


@contextmanager
def placed(
    scale: ScaleSettings, workspace: Workspace | None, store: "Store | None", alone: bool
) -> Iterator[Placement]:
    """What each run takes, with Ray running for as long as this lasts unless `scale.workers` is 0.

    Refuses what can never fit, and on a cluster what its nodes cannot share.
    """
    if scale.workers == 0:
        if scale.cpus:
            torch.set_num_threads(scale.cpus)
        yield place(scale)
        return
    embedded = None if given_cluster() else place(scale, alone=alone)
    from fbcc.runtime import cluster, nodes

    with cluster.connected():
        placement = embedded or place(scale, nodes.at_largest())
        if workspace:
            nodes.require_shared(workspace.root, store.uri if store else None)
        with nodes.announcing_waits(placement):
            yield placement


def perform(job: Callable[[torch.device, Observer], T], placement: Placement, observe: Observer) -> T:
    """Do a training job on Ray Train workers, or here if `placement` has none."""
    if not placement.workers:
        return job(placement.device, observe)
    from fbcc.runtime.workers import on_workers

    return on_workers(job, placement, observe)


def require_visible(folder: Path) -> None:
    """For a node that joined after the cluster was checked."""
    if not (folder / IDENTITY).exists():
        raise RunFailed(f"the node {socket.gethostname()} cannot see {folder}: use a shared folder or s3://")


@dataclass(frozen=True)
class Run:
    config: Config
    folder: Path
    store: "Store | None"
    tags: Mapping[str, str] = field(default_factory=dict)
    cache: prefixes.PrefixCache | None = None

    @property
    def title(self) -> str:
        return self.tags.get("mlflow.runName") or self.config.name or self.folder.name

    @property
    def finished(self) -> bool:
        return (self.folder / "result.json").exists()

    def result(self) -> Result:
        """Of a finished run."""
        return storage.read_record(self.folder / "result.json")

    def claim(self, stream: Stream) -> None:
        """Refuse a folder that holds a different run."""
        require_unchanged(self.folder, self.config.outcome_settings() | {"the data's fingerprint": stream.fingerprint})

    def execute(
        self, stream: Stream, placement: Placement, observe: Observer | None = None, last_task: int | None = None
    ) -> Result:
        """Start or resume, and stop early after `last_task`. A finished run only sends MLflow what it lacks."""
        with storage.exclusive(self.folder):
            self.claim(stream)
            storage.write(self.folder / "config.yaml", settings.to_yaml(self.config.model_dump(mode="json")))
            tracker = self._tracker(stream)

            state, reason = "interrupted", None
            try:
                job = partial(_train, self.config, stream, self.folder, last_task)
                with self._sharing(stream, placement, last_task) as offer:
                    history = perform(job, IDLE if self.finished else placement, _all(offer, tracker, observe))
                state = "complete" if last_task is None else state
            except Exception as error:
                state, reason = "failed", str(error)
                raise
            finally:
                if tracker:
                    tracker.close(state, reason)

            result = {
                "run_id": tracker.run_id if tracker else None,
                "model": str(self.folder / "model"),
                "config": self.config.model_dump(mode="json"),
                **results.summarise(history),
                "shared_tasks": prefixes.shared_tasks(self.folder),
            }
            if state == "complete":
                storage.write_record(self.folder / "result.json", result)
            return result

    def mark(self, state: str, reason: str | None = None) -> None:
        """Close the MLflow run from outside, for a process that was stopped or lost."""
        if self.store:
            self.store.close_run(self.folder, state, reason)

    def settle(self, stream: Stream, state: str, reason: str | None = None) -> str | None:
        """Make MLflow agree that the run ended so, and send whatever an outage kept from it. Returns the run's id."""
        if self.store and (run_id := self.store.settled(self.folder, state, self.tags)):
            return run_id
        if not (tracker := self._tracker(stream)):
            return None
        for event in checkpoints.newest(self.folder / "checkpoints").history:
            tracker(event)
        tracker.close(state, reason)
        return tracker.run_id

    def _sharing(
        self, stream: Stream, placement: Placement, last_task: int | None
    ) -> AbstractContextManager[Observer | None]:
        if not self.cache:
            return nullcontext()
        tasks = range(1, (last_task or len(stream.tasks)) + 1)
        return self.cache.sharing([prefixes.key(self.config, stream, placement, task) for task in tasks], self.folder)

    def _tracker(self, stream: Stream) -> "Tracker | None":
        if not self.store:
            return None
        from fbcc.tracking.tracker import Tracker

        return Tracker(self.store, self.config, self.folder, {**self.tags, "data.fingerprint": stream.fingerprint})


def _all(*observers: Observer | None) -> Observer:
    def tell(event: Event) -> None:
        for observer in filter(None, observers):
            observer(event)

    return tell


def _train(
    config: Config, stream: Stream, folder: Path, last_task: int | None, device: torch.device, observe: Observer
) -> list[Event]:
    require_visible(folder)
    return loop.train(config, stream, folder, device, observe, last_task)
