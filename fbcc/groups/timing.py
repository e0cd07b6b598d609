"""What a run will take, from a few timed steps of a throwaway model."""

import time
from collections.abc import Sequence
from itertools import chain, count, islice
from typing import NamedTuple

import numpy as np
import torch

from fbcc.config import plugins
from fbcc.config.plugins import Plugin
from fbcc.data.stream import Stream
from fbcc.evaluation.protocols import evaluate
from fbcc.model.model import Model
from fbcc.networks.frozen import remembering
from fbcc.runs import checks
from fbcc.runs.config import Config
from fbcc.training.events import Observer
from fbcc.training.task import TaskTrainer

STEPS = 3
PIXELS_TIMED = 400 * 32 * 32
"""A task's end is timed on a sample of this size, and scaled up."""


class TaskCost(NamedTuple):
    seconds_an_epoch: float
    seconds_to_finish: float
    size: float
    """Of the checkpoint at its end, in bytes."""


def kind_of(config: Config) -> str:
    """Equal for runs whose steps cost the same: they differ at most in seed, epochs, weights and rates."""
    flat = {key: value for key, value in config.outcome_settings().items() if not key.endswith(("seed", "epochs"))}
    return repr([config.stream_key, {key: bool(v) if isinstance(v, float) else v for key, v in flat.items()}])


def measure_all(
    work: Sequence[tuple[Config, Stream]], code: list[Plugin], device: torch.device, observe: Observer
) -> list[list[TaskCost]]:
    plugins.install(code)
    checks.warm_up(*work[0], device)
    return [_measure(config, stream, device) for config, stream in work]


def _measure(config: Config, stream: Stream, device: torch.device) -> list[TaskCost]:
    """The first two tasks and the last are timed. Those between lie on a line, until the students stop growing."""
    model, last = Model(config.planned_for(stream), stream.shape, scored=True), len(stream.tasks)
    samples = [checks.few(task, max(16, PIXELS_TIMED // stream.shape.size**2)) for task in stream.tasks]
    timed = {}
    with remembering(model):
        for number, (task, sample) in enumerate(zip(stream.tasks, samples, strict=True), 1):
            model.start_task(task.clusters, task.classes)
            if number not in (1, 2, last):
                continue
            step = _seconds_a_step(TaskTrainer(model, task.images, device, task.labels))
            started = time.perf_counter()
            TaskTrainer(model, sample.images, device, sample.labels).finish()
            evaluate(model, samples[:number], device, config.scoring.spectral)
            finish = (time.perf_counter() - started) / len(sample.images)
            timed[number] = step, finish, sum(tensor.nbytes for tensor in model.state_dict().values())

    full = min(last, max(3, getattr(config.method, "students", 3)))
    steps, finishes, sizes = zip(*timed.values(), strict=True)
    return [
        TaskCost(
            float(np.interp(number, [min(each, full) for each in timed], steps))
            * max(1, len(task.images) // config.train.batch_size),
            float(np.interp(number, list(timed), finishes)) * len(task.images),
            float(np.interp(number, list(timed), sizes)),
        )
        for number, task in enumerate(stream.tasks, 1)
    ]


def _seconds_a_step(trainer: TaskTrainer) -> float:
    if not trainer.epochs:
        return 0
    trainer.model.train()
    size, moments = trainer.model.settings.train.batch_size, []
    for batch in islice(chain.from_iterable(trainer.images.epoch(epoch, size) for epoch in count(1)), 1 + STEPS):
        trainer.step(batch).cpu()
        moments.append(time.perf_counter())
    return float(np.median(np.diff(moments)))  # The first step, which allocates, only starts the clock.
