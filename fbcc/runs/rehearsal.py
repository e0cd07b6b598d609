"""A rehearsal: the real loop, on a few images for one epoch. It shows what a run would measure, read and raise."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from fbcc.basics import seeds
from fbcc.basics.errors import Diverged
from fbcc.config import plugins
from fbcc.config.schema import Section
from fbcc.data.stream import Sample, Stream, Task
from fbcc.data.views import Views
from fbcc.evaluation import results
from fbcc.model.model import Model
from fbcc.runs.config import Config
from fbcc.training import loop
from fbcc.training.events import EpochDone, Event, TaskDone
from fbcc.training.summary import summarise

REHEARSAL_IMAGES = 8
CPU = torch.device("cpu")
LOOP_SECTIONS = ("teacher.", "method.", "augment.", "train.", "clustering.")
"""The sections that the loop reads. The others act before it starts, or on what it reports."""

S = TypeVar("S", bound=Section)


class Preview(NamedTuple):
    metrics: list[str]
    """The names of the metrics that the run would end with."""
    unused: set[str]
    """The settings that the run would never read."""


class _StopRehearsal(Exception):
    """The signal that ends a rehearsal early."""


def rehearse(model: Model, stream: Stream, device: torch.device = CPU, epochs: int = 1) -> TaskDone:
    """Take a throwaway `model` through the first task and into the second. Return the first task's last event."""
    finished: list[TaskDone] = []

    def observe(event: Event) -> None:
        if isinstance(event, EpochDone) and finished:
            raise _StopRehearsal  # Carrying parts at the second task's end can take minutes, however few the images.
        if isinstance(event, TaskDone):
            finished.append(event)

    tasks, method = stream.tasks[:2], model.settings.method
    if len(tasks) == 1 and not (method.offline or method.supervised):
        tasks *= 2  # The model may learn another task later, under these same settings.
    short_stream = replace(stream, tasks=[subsample_task(task, model) for task in tasks])
    with suppress(_StopRehearsal):
        loop.train(model, short_stream, None, device, observe, most_epochs=epochs)
    return finished[0]


def preview(config: Config, stream: Stream) -> Preview:
    read_keys: set[str] = set()
    settings = _record_reads(config.planned_for(stream), read_keys)
    settings.method.check(settings.teacher)  # Which method can run depends on what this reads.
    try:
        first_task = rehearse(Model.new(settings, stream.shape, scored=True), stream)
    except Diverged:  # It stopped before it could read everything, so no setting can be called unused.
        first_task = rehearse(Model.new(settings, stream.shape, scored=True), stream, epochs=0)
        read_keys |= config.flat().keys()
    # A plug-in may read its settings at any time, or all at once.
    read_keys |= {key for key in config.flat() if key.startswith("method.") and _is_plugin_setting(key, config)}
    unused = {key for key in config.flat() if key.startswith(LOOP_SECTIONS) and key not in read_keys}
    return Preview(_list_metric_names(first_task, len(stream.tasks)), unused)


def subsample_task(task: Task, model: Model, count: int = REHEARSAL_IMAGES) -> Task:
    """Keep about `count` of a task's inputs, evenly spread. For a backbone, noise stands in for their rows."""

    def subsample(array: Any, limit: int) -> Any:
        return None if array is None else array[np.linspace(0, len(array) - 1, min(limit, len(array))).astype(int)]

    def subsample_inputs(inputs: np.ndarray, limit: int) -> np.ndarray:
        if not model.backbone:
            return subsample(inputs, limit)
        return np.random.default_rng(0).standard_normal((min(limit, len(inputs)), model.backbone.width), np.float32)

    training_count = max(count, task.clusters)
    inputs = subsample_inputs(task.inputs, training_count)
    return replace(
        task,
        inputs=inputs,
        views=_make_up_views(inputs, model),
        labels=subsample(task.labels, training_count),
        scored=Sample(subsample_inputs(task.scored.inputs, count), subsample(task.scored.labels, count)),
        reserved=None,
        joined=tuple(subsample_task(other, model, count) for other in task.joined),
    )


def _make_up_views(rows: np.ndarray, model: Model) -> Views | None:
    """Return noisy copies of the rows. A backbone's recipe seeds the noise, so that its settings count as read."""
    augment = model.settings.augment
    if not (model.method.setup.on_rows and augment.views_per_image):
        return None
    rng = np.random.default_rng(seeds.derive(repr(augment.recipe)) if model.backbone else 0)
    noise = rng.standard_normal((len(rows), augment.views_per_image, rows.shape[1]), np.float32)
    return Views(np.arange(len(rows)), rows[:, None] + rows.std() * noise)


def _record_reads(section: S, read_keys: set[str], prefix: str = "") -> S:
    """Return a copy of `section` that adds the key of each setting to `read_keys` when it is read."""
    section_class: Any = type(section)

    class Recording(section_class):
        def __getattribute__(self, name: str) -> Any:
            if name in section_class.model_fields:
                read_keys.add(prefix + name)
            return super().__getattribute__(name)

    values = {
        name: _record_reads(value, read_keys, f"{prefix}{name}.") if isinstance(value, Section) else value
        for name, value in section
    }
    return Recording.model_construct(**values)


def _is_plugin_setting(key: str, config: Config) -> bool:
    names = config.plugin_names()
    return f"method {config.method.name}" in names or f"loss {key.removeprefix('method.weights.')}" in names


def _list_metric_names(first_task: TaskDone, tasks: int) -> list[str]:
    """List a run's metrics from its first task's scores, as if every task had given them."""
    history, evaluation = [], first_task.evaluation
    for number in range(1, tasks + 1):
        rows = {name: row | {"tasks": row["tasks"] * number} for name, row in evaluation["rows"].items()}
        history.append(replace(first_task, evaluation=evaluation | {"rows": rows}))
    labelled = [protocol for protocol, row in evaluation["rows"].items() if "predictions" in row]
    from_plugins = [f"{protocol}/{name}" for protocol in labelled for name in plugins.get_definitions("metric")]
    return [*results.flatten_metrics(summarise(history)), *from_plugins]
