"""A trial run: the real loop, on a few images for one epoch. It shows what a run would measure, read and raise."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from fbcc.basics.errors import Diverged
from fbcc.config import plugins
from fbcc.config.schema import Section
from fbcc.data.stream import Sample, Stream, Task
from fbcc.evaluation import results
from fbcc.model.model import Model
from fbcc.runs.config import Config
from fbcc.training import loop
from fbcc.training.events import EpochDone, Event, TaskDone
from fbcc.training.summary import summarise

FEW = 8
CPU = torch.device("cpu")
LEARNING = ("teacher.", "method.", "augment.", "train.", "clustering.")
"""The sections that the loop reads. The others act before it starts, or on what it reports."""

S = TypeVar("S", bound=Section)


class Preview(NamedTuple):
    """What a run with some settings would do."""

    metrics: list[str]
    """The names of those that it would end with."""
    unused: set[str]
    """The settings that it would never read."""


class _Enough(Exception):
    """Ends a trial run."""


def trial_run(model: Model, stream: Stream, device: torch.device = CPU, epochs: int = 1) -> TaskDone:
    """Take a throwaway `model` through the first task and into the second. Returns how the first ended."""
    finished: list[TaskDone] = []

    def observe(event: Event) -> None:
        if isinstance(event, EpochDone) and finished:
            raise _Enough  # Carrying parts at the second task's end can take minutes, however few the images.
        if isinstance(event, TaskDone):
            finished.append(event)

    tasks, method = stream.tasks[:2], model.settings.method
    if len(tasks) == 1 and not (method.offline or method.supervised):
        tasks *= 2  # The model may learn another task later, under these same settings.
    brief = replace(stream, tasks=[few(task, model) for task in tasks])
    with suppress(_Enough):
        loop.train(model, brief, None, device, observe, most_epochs=epochs)
    return finished[0]


def preview(config: Config, stream: Stream) -> Preview:
    read: set[str] = set()
    settings = _watched(config.planned_for(stream), read)
    settings.method.check(settings.teacher)  # Which method can run depends on what this reads.
    try:
        first = trial_run(Model.new(settings, stream.shape, scored=True), stream)
    except Diverged:  # It stopped before it could read everything, so no setting can be called unused.
        first = trial_run(Model.new(settings, stream.shape, scored=True), stream, epochs=0)
        read |= config.flat().keys()
    # A plug-in may read its settings at any time, or all at once.
    read |= {key for key in config.flat() if key.startswith("method.") and _belongs_to_a_plugin(key, config)}
    unused = {key for key in config.flat() if key.startswith(LEARNING) and key not in read}
    return Preview(_metric_names(first, len(stream.tasks)), unused)


def few(task: Task, model: Model, count: int = FEW) -> Task:
    """With about `count` inputs, from all through the task. For a backbone, noise stands in for their rows."""

    def some(array: Any, most: int) -> Any:
        return None if array is None else array[np.linspace(0, len(array) - 1, min(most, len(array))).astype(int)]

    def some_inputs(inputs: np.ndarray, most: int) -> np.ndarray:
        if not model.backbone:
            return some(inputs, most)
        return np.random.default_rng(0).standard_normal((min(most, len(inputs)), model.backbone.width), np.float32)

    training = max(count, task.clusters)
    return replace(
        task,
        inputs=some_inputs(task.inputs, training),
        labels=some(task.labels, training),
        scored=Sample(some_inputs(task.scored.inputs, count), some(task.scored.labels, count)),
        reserved=None,
        joined=tuple(few(other, model, count) for other in task.joined),
    )


def _watched(section: S, read: set[str], prefix: str = "") -> S:
    """A copy that adds the key of each setting to `read` when it is read."""
    kind: Any = type(section)

    class Watched(kind):
        def __getattribute__(self, name: str) -> Any:
            if name in kind.model_fields:
                read.add(prefix + name)
            return super().__getattribute__(name)

    values = {
        name: _watched(value, read, f"{prefix}{name}.") if isinstance(value, Section) else value
        for name, value in section
    }
    return Watched.model_construct(**values)


def _belongs_to_a_plugin(key: str, config: Config) -> bool:
    return any(kind == "method" or key == f"method.weights.{name}" for kind, name in config.method.needed_plugins())


def _metric_names(first: TaskDone, tasks: int) -> list[str]:
    """From the first task's scores, as if every task had given them."""
    history = []
    for number in range(1, tasks + 1):
        rows = {name: row | {"tasks": row["tasks"] * number} for name, row in first.evaluation["rows"].items()}
        history.append(replace(first, evaluation=first.evaluation | {"rows": rows}))
    labelled = [protocol for protocol, row in first.evaluation["rows"].items() if "predictions" in row]
    own = [f"{protocol}/{name}" for protocol in labelled for name in plugins.named("metric")]
    return [*results.metrics(summarise(history)), *own]
