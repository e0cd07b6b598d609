"""What can be found out about a run without training it."""

from contextlib import AbstractContextManager, nullcontext, suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fbcc.basics.errors import BadInput, Diverged
from fbcc.config import plugins
from fbcc.data.stream import Sample, Stream, Task
from fbcc.evaluation.protocols import evaluate
from fbcc.model.model import Model
from fbcc.runs.config import Config
from fbcc.training import results
from fbcc.training.events import TaskDone
from fbcc.training.task import TaskTrainer

CPU = torch.device("cpu")
FEW = 8

_warm: set[torch.device] = set()


def check(config: Config, stream: Stream) -> dict[str, int]:
    """Refuse what cannot train on `stream`. Returns the parameter counts that the run would end with."""
    require_work_for_each_worker(config, min(len(task.images) for task in stream.tasks))
    with _blaming_plugins(config):
        model = Model.new(config.planned_for(stream), stream.shape)
        rehearse(model, stream)
        for task in stream.tasks:
            model.start_task(task.clusters)
        return model.end_task().parameter_counts()


def require_work_for_each_worker(config: Config, images: int) -> None:
    if config.scale.workers > 1 and (reason := config.method.why_one_worker):
        raise BadInput(f"{config.method.name} cannot use scale.workers={config.scale.workers}: {reason}")
    if (batch := min(config.train.batch_size, images)) < config.scale.workers:
        raise BadInput(f"scale.workers={config.scale.workers} is more than the {batch} images of the smallest batch")


def rehearse(model: Model, stream: Stream) -> None:
    """Take a copy of a model that uses plug-ins through a few images, so that their faults show before training."""
    if not (names := model.settings.plugin_names()):
        return
    with plugins.blamed(f"a trial step with the {' and the '.join(names)} failed"), suppress(Diverged):
        copy = deepcopy(model)
        for task in map(few, stream.tasks[:2]):
            copy.start_task(task.clusters, task.classes)
            trainer = TaskTrainer(copy, task.images, CPU, task.labels)
            if trainer.epochs:
                trainer.run_epoch(1)
            trainer.finish()


def warm_up(config: Config, stream: Stream, device: torch.device) -> None:
    """Once in a process, take a throwaway model through a few images, so that no run's seconds pay for first uses."""
    if device in _warm:
        return
    _warm.add(device)
    with suppress(Exception):  # Whatever is wrong, the run itself reports.
        task = few(stream.tasks[0])
        model = Model(config.planned_for(stream), stream.shape, [task.clusters], scored=True)
        trainer = TaskTrainer(model, task.images, device, task.labels)
        if trainer.epochs:
            trainer.run_epoch(1)
        trainer.finish()
        evaluate(model, [task], device, config.scoring.spectral)


def metric_names(config: Config, stream: Stream) -> list[str]:
    """The metrics that a run would end with, found by scoring an untrained model on a few images."""
    tasks = [few(task) for task in stream.tasks]
    model = (
        Model(config.planned_for(stream), stream.shape, [task.clusters for task in tasks], scored=True)
        .end_task()
        .eval()
    )
    evaluation = evaluate(model, tasks, CPU, config.scoring.spectral)
    done = TaskDone(len(tasks), evaluation, model.parameter_counts(), 0, model.stored(), clusters=1)
    return list(results.metrics(results.summarise([done] * len(tasks))))


def _blaming_plugins(config: Config) -> AbstractContextManager[None]:
    names = config.plugin_names()
    return plugins.blamed(f"cannot build a model with the {' and the '.join(names)}") if names else nullcontext()


def few(task: Task, count: int = FEW) -> Task:
    """With no more training or scored images than `count`, from all through it."""

    def some(array: Any, most: int) -> Any:
        return None if array is None else array[np.linspace(0, len(array) - 1, min(most, len(array))).astype(int)]

    return replace(
        task,
        images=some(task.images, max(count, task.clusters)),
        labels=some(task.labels, max(count, task.clusters)),
        scored=Sample(*(some(array, count) for array in task.scored)),
        reserved=None,
        parts=tuple(few(part, count) for part in task.parts),
    )
