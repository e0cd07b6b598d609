"""What a run will take, from a few timed steps of a throwaway model."""

import math
import time
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from itertools import chain, count, islice
from typing import NamedTuple

import numpy as np
import torch

from fbcc.basics.errors import Diverged
from fbcc.config import plugins
from fbcc.config.plugins import Plugin
from fbcc.data.inputs import choose_chunk_size
from fbcc.data.stream import Stream
from fbcc.data.views import count_viewed
from fbcc.evaluation.protocols import evaluate
from fbcc.model.model import Model
from fbcc.networks.backbone import Backbone
from fbcc.networks.sizes import count_stored_bytes
from fbcc.runs.config import Config
from fbcc.runs.key import RunKey
from fbcc.runs.rehearsal import rehearse, subsample_task
from fbcc.training.events import Observer
from fbcc.training.task import TaskTrainer

TIMED_STEPS = 3
MAX_TIMED_PIXELS, MAX_TIMED_INPUTS = 400 * 32 * 32, 1600
"""A task's end is timed on a sample of no more pixels or inputs than these, and scaled up."""


class TaskCost(NamedTuple):
    seconds_per_epoch: float
    seconds_to_finish: float
    size: float
    """The bytes of the checkpoint at the task's end."""


class RunCost(NamedTuple):
    tasks: list[TaskCost]
    embedding: Mapping[Hashable, float] = {}
    """The time to embed the run's images, and each set of views. A command does each once, for all its runs."""
    backbone_size: float = 0
    """The backbone's bytes. The model holds it, and no checkpoint does."""


def classify_cost(config: Config) -> str:
    """Return a name that is equal for runs that differ only in seed, epochs, weights or rates, and so cost alike."""
    data = config.data.model_dump_json(exclude={"draw"})
    settings = RunKey.from_config(config).settings
    costly = {key: value for key, value in settings.items() if not key.endswith(("seed", "draw", "epochs"))}
    costly = {key: bool(value) if isinstance(value, float) else value for key, value in costly.items()}
    return repr([data, costly, config.augment.embedded_views])


def measure_all(
    work: Sequence[tuple[Config, Stream]],
    used_plugins: list[Plugin],
    training: torch.device,
    embedding: torch.device,
    observe: Observer,
) -> list[RunCost]:
    """Time each run's steps on the device `training`, and its backbone on the device `embedding`."""
    plugins.install(used_plugins)
    config, stream = work[0]
    with suppress(Diverged):  # A warm-up, so that nothing that is timed pays for first uses.
        rehearse(Model.new(config.planned_for(stream), stream.shape, scored=True), stream, training)
    return [_measure_run(config, stream, training, embedding) for config, stream in work]


def _measure_run(config: Config, stream: Stream, training: torch.device, embedding: torch.device) -> RunCost:
    model = Model.new(config.planned_for(stream), stream.shape, scored=True)
    tasks = _time_tasks(model, config, stream, training)
    if not model.backbone:
        return RunCost(tasks)
    per_image = _time_one_image(model.backbone, stream, embedding)
    seconds = {rows: per_image * count for rows, count in _count_images_to_embed(config, stream).items()}
    return RunCost(tasks, seconds, model.backbone.bytes)


def _time_one_image(backbone: Backbone, stream: Stream, device: torch.device) -> float:
    batch = stream.tasks[0].inputs[: choose_chunk_size(stream.shape.dimensions, device)]
    backbone.features(batch, device)
    started = time.perf_counter()
    backbone.features(batch, device)
    return (time.perf_counter() - started) / len(batch)


def _count_images_to_embed(config: Config, stream: Stream) -> dict[Hashable, int]:
    teacher, augment = config.teacher, config.augment
    images: dict[Hashable, int] = {teacher: sum(len(inputs) for inputs in stream.list_arrays())}
    viewed = count_viewed(sum(len(task.inputs) for task in stream.tasks), augment)
    return images | {(teacher, augment.recipe, number): viewed for number in range(augment.views_per_image)}


def _time_tasks(model: Model, config: Config, stream: Stream, device: torch.device) -> list[TaskCost]:
    """Time the first two tasks and the last. Those between lie on a line, until the students stop growing."""
    last = len(stream.tasks)
    sample_size = max(16, MAX_TIMED_PIXELS // math.prod(model.method.setup.shape.dimensions[1:]))
    samples = [subsample_task(task, model, min(sample_size, MAX_TIMED_INPUTS)) for task in stream.tasks]
    timed = {}
    for number, (task, sample) in enumerate(zip(stream.tasks, samples, strict=True), 1):
        model.start_task(model.move_to(device).choose_cluster_count(sample))
        if number not in (1, 2, last):
            continue
        whole = subsample_task(task, model, len(task.inputs)) if model.backbone else task  # Its pixels become rows.
        step = _time_step(TaskTrainer(model, whole, device))
        started = time.perf_counter()
        TaskTrainer(model, sample, device).finish()
        evaluate(model, samples[:number], device, spectral=config.scoring.spectral)
        finish = (time.perf_counter() - started) / len(sample.inputs)
        timed[number] = step, finish, count_stored_bytes(model)

    last_growing = min(last, max(3, getattr(config.method, "students", 3)))
    steps, finishes, sizes = zip(*timed.values(), strict=True)
    costs = []
    for number, task in enumerate(stream.tasks, 1):
        step = float(np.interp(number, np.minimum(list(timed), last_growing), steps))
        finish = float(np.interp(number, list(timed), finishes))
        size = float(np.interp(number, list(timed), sizes))
        batches = max(1, len(task.inputs) // config.train.batch_size)
        costs.append(TaskCost(step * batches, finish * len(task.inputs), size))
    return costs


def _time_step(trainer: TaskTrainer) -> float:
    if not trainer.epochs:
        return 0
    trainer.model.train()
    batch_size, moments = trainer.model.settings.train.batch_size, []
    batches = chain.from_iterable(trainer.inputs.iter_batches(epoch, batch_size) for epoch in count(1))
    for batch in islice(batches, 1 + TIMED_STEPS):
        trainer.step(batch).cpu()
        moments.append(time.perf_counter())
    return float(np.median(np.diff(moments)))  # The first step, which allocates, only starts the clock.
