"""One continual run from end to end: checks, training in this process or on Ray, tracking and the result.

Ray and MLflow are imported only when the settings call for them.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import torch

from fbcc import settings, storage
from fbcc.config import Config
from fbcc.data.stream import Sample, Stream
from fbcc.errors import BadInput
from fbcc.evaluation.protocols import evaluate
from fbcc.runtime.placement import Placement, given_cluster, place, this_machine
from fbcc.training import loop, results
from fbcc.training.events import Event, Observer, TaskDone
from fbcc.workspace import Workspace, require_unchanged

if TYPE_CHECKING:
    from fbcc.tracking.store import Store

Result = dict[str, Any]
"""What `fbcc train --json` prints."""
T = TypeVar("T")
IDLE = Placement(workers=0, cpus=1, gpus=0)
"""For a finished run, which only retells its history."""


def check(config: Config, stream: Stream) -> dict[str, int]:
    """Refuse what cannot train on `stream`. Returns the parameter counts that the run would end with."""
    require_a_share_for_each_worker(config, min(len(task.images) for task in stream.tasks))
    method = config.build(stream.shape)
    method.fetch_pretrained_weights()
    for task in stream.tasks:
        method.start_task(task.clusters)
    return results.with_total(method.parameter_counts())


def require_a_share_for_each_worker(config: Config, images: int) -> None:
    if (batch := min(config.train.batch_size, images)) < config.scale.workers:
        raise BadInput(f"scale.workers={config.scale.workers} is more than the {batch} images of the smallest batch")


def metric_names(config: Config, stream: Stream) -> list[str]:
    """The metrics that a run would end with, found by scoring an untrained model on a few images."""

    def few(sample: Sample) -> Sample:
        return Sample(sample.images[:8], None if sample.labels is None else sample.labels[:8])

    tasks = [replace(task, scored=few(task.scored), reserved=None) for task in stream.tasks]
    method = config.build(stream.shape, [task.clusters for task in tasks]).eval()
    done = TaskDone(
        len(tasks), evaluate(method, tasks, torch.device("cpu")), results.with_total(method.parameter_counts()), 0
    )
    return list(results.metrics(results.summarise([done] * len(tasks))))


def store_for(config: Config, workspace: Workspace) -> "Store | None":
    if not config.tracking.enabled:
        return None
    from fbcc.tracking.store import Store

    return Store.of(workspace)


@contextmanager
def placed(config: Config) -> Iterator[Placement]:
    """Where a lone run trains, with Ray running for as long as it needs it."""
    if config.scale.workers == 0:
        if config.scale.cpus:
            torch.set_num_threads(config.scale.cpus)
        yield place(config.scale, this_machine(), alone=True)
        return
    embedded = None if given_cluster() else place(config.scale, this_machine(), alone=True)
    from fbcc.runtime import cluster

    with cluster.connected():
        yield embedded or place(config.scale, cluster.capacity(), alone=False, where="the cluster")


def perform(job: Callable[[torch.device, Observer], T], placement: Placement, folder: Path, observe: Observer) -> T:
    """Do a training job on Ray Train workers, or here if `placement` has none."""
    if not placement.workers:
        return job(placement.device, observe)
    from fbcc.runtime.workers import on_workers

    return on_workers(job, placement, folder, observe)


@dataclass(frozen=True)
class Run:
    config: Config
    folder: Path
    store: "Store | None"
    tags: Mapping[str, str] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return self.tags.get("mlflow.runName") or self.config.name or self.folder.name

    @property
    def finished(self) -> bool:
        return (self.folder / "result.json").exists()

    @property
    def settled(self) -> bool:
        """Finished, and with nothing left to send to MLflow."""
        return self.finished and (self.store is None or self.store.state_of(self.folder) == "complete")

    def result(self) -> Result:
        """Of a finished run."""
        return storage.read_record(self.folder / "result.json")

    def mark(self, state: str, reason: str | None = None) -> str | None:
        """Close the MLflow run from outside, for a process that was stopped or lost. Returns the run's id."""
        return self.store.close_run(self.folder, state, reason) if self.store else None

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
            tracker = None
            if self.store:
                from fbcc.tracking.tracker import Tracker

                tracker = Tracker(
                    self.store, self.config, self.folder, {**self.tags, "data.fingerprint": stream.fingerprint}
                )

            def tell(event: Event) -> None:
                for observer in filter(None, (tracker, observe)):
                    observer(event)

            state, reason = "interrupted", None
            try:
                job = partial(loop.train, self.config, stream, self.folder, last_task=last_task)
                history = perform(job, IDLE if self.finished else placement, self.folder, tell)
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
            }
            if state == "complete":
                storage.write_record(self.folder / "result.json", result)
            return result
