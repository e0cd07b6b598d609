"""Adding one task to a model whose earlier images are gone, for `fbcc learn` and the estimator alike."""

import logging
import math
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.basics.wording import so_many
from fbcc.config.keys import Flat
from fbcc.data.cutting import require_enough_images
from fbcc.data.entries import read_all
from fbcc.data.images import s3
from fbcc.data.images.layouts import by_class
from fbcc.data.stream import Recurrence, Sample, Task
from fbcc.model.model import Model
from fbcc.photos.embedding_cache import embedder_for
from fbcc.photos.learning import repeats, settings
from fbcc.photos.learning.training import train_task
from fbcc.photos.passes import map_entries
from fbcc.runs.config import Config
from fbcc.runtime.placement import place
from fbcc.storage.workspace import Workspace

log = logging.getLogger(__name__)

MOST_SCORED = 1000


@dataclass(frozen=True)
class Lesson:
    """What a user asks a model to learn."""

    entries: Any
    """The images or embeddings."""
    source: object
    """What the user gave for them. Unless there are `labels`, a supervised method reads its class folders."""
    clusters: int | Recurrence
    """A number says that all of them are new."""
    workspace: Workspace
    preset: str | None = None
    overrides: Flat = field(default_factory=dict)
    labels: Any = None
    remember: bool = False


class Learned(NamedTuple):
    model: Model
    entries: Any
    """Those that were offered to it: for a supervised method, the ones that have a class."""
    readable: list[int]
    """Which of them it learned."""
    inputs: np.ndarray
    """Theirs, as the method took them."""
    run_id: str | None
    repeats_task: int | None = None
    """The earlier task that had the same images. The model is then the one that was given."""


def learn(earlier: Model | None, lesson: Lesson, checkpoints_in: Path | None = None) -> Learned:
    """A new model that knows `lesson` too. The `earlier` one stays as it was.

    The plug-ins that the lesson names must have been loaded. The same call resumes from `checkpoints_in`.
    """
    if earlier:
        model, config = settings.continued_model(earlier, lesson.preset, lesson.overrides)
    else:
        model, config = settings.new_model(lesson.preset, lesson.overrides, lesson.entries[0])
    entries, classes = _with_classes(lesson, config) if config.method.supervised else (lesson.entries, [])

    readable, inputs = _inputs(model, entries, config, lesson.workspace if lesson.remember else None)
    if not readable:
        raise BadInput("none of the images can be read")
    if config.method.supervised:
        task = _labelled_task(model, inputs, [classes[index] for index in readable], lesson.clusters)
    else:
        task = _unlabelled_task(model, inputs, lesson.clusters)
    signature = repeats.signature(inputs)
    if earlier and not config.method.supervised and (repeated := repeats.task_that_learned(earlier, signature)):
        log.warning(
            "The model already learned these images as task %d, so it stays as it is. "
            "To learn them in another way, undo that task or start a new model",
            repeated,
        )
        return Learned(earlier, entries, readable, inputs, None, repeated)
    model, run_id = train_task(model, config, task, lesson.workspace, checkpoints_in)

    model.eval().move_to(torch.device("cpu") if config.scale.workers else place(config.scale).device)
    new = len(model.table.of_task(model.task))
    detail = f"task {model.task}, with {so_many(len(inputs), 'image')} and {so_many(new, 'new cluster')}"
    model.succeed(earlier, "learn", detail, signature | {"task": model.task})
    return Learned(model, entries, readable, inputs, run_id)


def _with_classes(lesson: Lesson, config: Config) -> tuple[Any, list[str]]:
    """The entries to learn from, and each one's class. A test split beside train/ is left out."""
    method = config.method.name
    if lesson.labels is None and isinstance(lesson.source, str | os.PathLike):
        advice = f"{method} learns from labels, so give it a folder that holds a folder for each class"
        classes = by_class(lesson.entries, s3.path(lesson.source), advice)
        training = {file: name for file, (name, is_test) in classes.items() if not is_test}
        return list(training), list(training.values())
    if np.shape(lesson.labels) != (len(lesson.entries),):
        raise BadInput(f"{method} learns from labels: y needs one for each of the {len(lesson.entries)} images")
    return lesson.entries, [str(name) for name in np.asarray(lesson.labels)]


def _inputs(model: Model, entries: Any, config: Config, remember_in: Workspace | None) -> tuple[list[int], np.ndarray]:
    """The readable entries' indices and inputs. A backbone's rows go to a file that has no name, however many."""
    skip_damaged = config.data.skip_damaged
    with embedder_for(model, config.scale.workers, remember_in) as embedder:
        if not embedder:
            return read_all(entries, model.shape, skip_damaged=skip_damaged)
        readable: list[int] = []
        with storage.naming(Path(tempfile.gettempdir(), "the embeddings")), tempfile.TemporaryFile() as file:
            for indices, rows in map_entries(embedder, entries, model.shape, config.scale, skip_damaged=skip_damaged):
                file.write(rows.tobytes())
                readable += indices
            file.flush()
            values = np.asarray(np.memmap(file, np.float32, "r")) if readable else np.zeros(0, np.float32)
        return readable, values.reshape(len(readable), embedder.backbone.width)


def _unlabelled_task(model: Model, inputs: np.ndarray, clusters: int | Recurrence) -> Task:
    scored = Sample(inputs[_scored_rows(inputs)], None)
    if not isinstance(clusters, Recurrence):
        require_enough_images(len(inputs), clusters, "the task")
        return Task(inputs, clusters, scored)
    if clusters.new == 0 and not model.task:
        raise BadInput("a model's first images must bring at least one new kind")
    new = clusters.new or 1
    # In any other case, one image will do.
    if new > 1 or model.settings.method.takes_steps or not model.assigner.finds_its_own_count:
        require_enough_images(len(inputs), new, "the task")
    return Task(inputs, new, scored, recurrence=clusters)


def _labelled_task(model: Model, inputs: np.ndarray, names: Sequence[str], clusters: int | Recurrence) -> Task:
    new = sorted(set(names))
    if known := [name for name in new if name in model.classes]:
        raise BadInput(f"the model has already learned the class {known[0]!r}, and each task's classes must be new")
    count = clusters.new if isinstance(clusters, Recurrence) else clusters
    if count not in (None, len(new)):
        raise BadInput(f"{count} clusters were asked for, but these images have {len(new)} classes")
    require_enough_images(len(inputs), len(new), "the task")
    label_of = {name: number for number, name in enumerate(new, sum(model.method.clusters))}
    labels, rows = np.array([label_of[name] for name in names]), _scored_rows(inputs)
    return Task(inputs, len(new), Sample(inputs[rows], labels[rows]), labels=labels, classes=tuple(new))


def _scored_rows(inputs: np.ndarray) -> slice:
    return slice(None, None, math.ceil(len(inputs) / MOST_SCORED))
