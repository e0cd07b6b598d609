"""What a run will take, from a few timed steps of a throwaway model."""

import math
import time
from collections.abc import Sequence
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
from fbcc.evaluation.protocols import evaluate
from fbcc.model.model import Model
from fbcc.networks.backbone import Backbone
from fbcc.networks.sizes import count_stored_bytes
from fbcc.runs.config import Config
from fbcc.runs.key import RunKey
from fbcc.runs.rehearsal import rehearse, subsample_task
from fbcc.training.events import Observer
from fbcc.training.task import TaskTrainer

STEPS = 3
PIXELS_TIMED, MOST_TIMED = 400 * 32 * 32, 1600
"""A task's end is timed on a sample of no more pixels or inputs than these, and scaled up."""


class TaskCost(NamedTuple):
    seconds_per_epoch: float
    seconds_to_finish: float
    size: float
    """The bytes of the checkpoint at its end."""


class RunCost(NamedTuple):
    tasks: list[TaskCost]
    seconds_to_embed: float = 0
    """The time to embed all its images. A command does that once, however many runs share them."""
    backbone_size: float = 0
    """The backbone's bytes. The model holds it, and no checkpoint does."""


def classify_cost(config: Config) -> str:
    """Return a name that is equal for runs whose steps cost the same. They differ in seed, epochs, weights or rates."""
    data = config.data.model_dump_json(exclude={"draw"})
    settings = RunKey.from_config(config).settings
    costly = {key: value for key, value in settings.items() if not key.endswith(("seed", "draw", "epochs"))}
    return repr([data, {key: bool(value) if isinstance(value, float) else value for key, value in costly.items()}])


def measure_all(
    work: Sequence[tuple[Config, Stream]],
    code: list[Plugin],
    training: torch.device,
    device: torch.device,
    observe: Observer,
) -> list[RunCost]:
    """Time each run's steps on the device `training`, and its embedding on `device`."""
    plugins.install(code)
    config, stream = work[0]
    with suppress(Diverged):  # So that nothing that is timed pays for first uses.
        rehearse(Model.new(config.planned_for(stream), stream.shape, scored=True), stream, training)
    return [_measure(config, stream, training, device) for config, stream in work]


def _measure(config: Config, stream: Stream, training: torch.device, embedding: torch.device) -> RunCost:
    model = Model.new(config.planned_for(stream), stream.shape, scored=True)
    tasks = _time_tasks(model, config, stream, training)
    if not model.backbone:
        return RunCost(tasks)
    return RunCost(tasks, _time_embedding(model.backbone, stream, embedding), model.backbone.bytes)


def _time_embedding(backbone: Backbone, stream: Stream, device: torch.device) -> float:
    batch = stream.tasks[0].inputs[: choose_chunk_size(stream.shape.dimensions)]
    backbone.features(batch, device)
    started = time.perf_counter()
    backbone.features(batch, device)
    seconds_per_image = (time.perf_counter() - started) / len(batch)
    return seconds_per_image * sum(len(inputs) for inputs in stream.list_arrays())


def _time_tasks(model: Model, config: Config, stream: Stream, device: torch.device) -> list[TaskCost]:
    """Time the first two tasks and the last. Those between lie on a line, until the students stop growing."""
    last = len(stream.tasks)
    count = max(16, PIXELS_TIMED // math.prod(model.method.setup.shape.dimensions[1:]))
    samples = [subsample_task(task, model, min(count, MOST_TIMED)) for task in stream.tasks]
    timed = {}
    for number, (task, sample) in enumerate(zip(stream.tasks, samples, strict=True), 1):
        model.start_task(model.move_to(device).choose_cluster_count(sample))
        if number not in (1, 2, last):
            continue
        step = _time_step(TaskTrainer(model, task, device))
        started = time.perf_counter()
        TaskTrainer(model, sample, device).finish()
        evaluate(model, samples[:number], device, spectral=config.scoring.spectral)
        finish = (time.perf_counter() - started) / len(sample.inputs)
        timed[number] = step, finish, count_stored_bytes(model)

    full = min(last, max(3, getattr(config.method, "students", 3)))
    steps, finishes, sizes = zip(*timed.values(), strict=True)
    return [
        TaskCost(
            float(np.interp(number, [min(task, full) for task in timed], steps))
            * max(1, len(task.inputs) // config.train.batch_size),
            float(np.interp(number, list(timed), finishes)) * len(task.inputs),
            float(np.interp(number, list(timed), sizes)),
        )
        for number, task in enumerate(stream.tasks, 1)
    ]


def _time_step(trainer: TaskTrainer) -> float:
    if not trainer.epochs:
        return 0
    trainer.model.train()
    size, moments = trainer.model.settings.train.batch_size, []
    for batch in islice(chain.from_iterable(trainer.inputs.iter_batches(epoch, size) for epoch in count(1)), 1 + STEPS):
        trainer.step(batch).cpu()
        moments.append(time.perf_counter())
    return float(np.median(np.diff(moments)))  # The first step, which allocates, only starts the clock.
