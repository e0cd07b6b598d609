"""Adding one task to a model whose earlier images are gone, for `fbcc learn` and the estimator alike."""

import logging
import math
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.basics.wording import format_count
from fbcc.config.keys import Flat
from fbcc.data.cutting import require_enough_images
from fbcc.data.entries import read_entries
from fbcc.data.images import s3
from fbcc.data.images.layouts import infer_classes
from fbcc.data.stream import Recurrence, Sample, Task
from fbcc.model.model import Model
from fbcc.photos.batch_inference import map_entries
from fbcc.photos.embedding_cache import open_embedder
from fbcc.photos.learning import repeated_tasks, settings
from fbcc.photos.learning.training import train_task
from fbcc.photos.learning.views import read_views
from fbcc.runs.config import Config
from fbcc.runtime.placement import place
from fbcc.storage.workspace import Workspace

log = logging.getLogger(__name__)

MAX_SCORED_IMAGES = 1000


@dataclass(frozen=True)
class LearnRequest:
    """What a user asks a model to learn, and with which settings."""

    entries: Any
    """The images or embeddings."""
    source: object
    """The argument that named the entries. Unless there are `labels`, a supervised method reads its class folders."""
    clusters: int | Recurrence
    """The number of clusters if all of them are new, and otherwise how many may be."""
    workspace: Workspace
    preset: str | None = None
    overrides: Flat = field(default_factory=dict)
    labels: Any = None
    cache_embeddings: bool = False


class LearnResult(NamedTuple):
    model: Model
    entries: Any
    """The entries that were offered to the model: for a supervised method, the ones that have a class."""
    readable: list[int]
    """The indices of the entries that could be read."""
    inputs: np.ndarray
    """The inputs of the readable entries, as the model took them."""
    run_id: str | None
    repeated_task: int | None = None
    """The earlier task that had the same images. The model is then the one that was given."""
    old_images: int = 0
    """How many of the inputs earlier tasks had. They were not learned again."""


def learn(previous: Model | None, request: LearnRequest, checkpoints_in: Path | None = None) -> LearnResult:
    """Return a new model that has learned one more task. The `previous` model stays as it was.

    The plug-ins that the request names must have been loaded. The same call resumes from `checkpoints_in`.
    """
    if previous:
        model, config = settings.copy_with_settings(previous, request.preset, request.overrides)
    else:
        model, config = settings.build_new_model(request.preset, request.overrides, request.entries)
    entries, classes = _read_classes(request, config) if config.method.supervised else (request.entries, [])

    cache_workspace = request.workspace if request.cache_embeddings else None
    readable, inputs = _read_inputs(model, entries, config, cache_workspace)
    if not readable:
        raise BadInput("none of the images can be read")
    signature, digests = repeated_tasks.compute_signature(inputs), repeated_tasks.compute_digests(inputs)
    is_new, repeated = np.ones(len(inputs), bool), None
    if previous and not config.method.supervised:
        repeated = repeated_tasks.find_learned_task(previous, signature)
        if isinstance(request.clusters, Recurrence):  # Otherwise the user has said that all of the batch is new.
            earlier_tasks = repeated_tasks.find_tasks_of_images(previous, digests)
            is_new = earlier_tasks == 0
            repeated = repeated if is_new.any() else int(earlier_tasks.max())
    if previous and repeated:
        log.warning(
            "The model already learned these images as task %d, so it stays as it is. "
            "To learn them in another way, undo that task or start a new model",
            repeated,
        )
        return LearnResult(
            previous, entries, readable, inputs, run_id=None, repeated_task=repeated, old_images=len(inputs)
        )
    old_images = int((~is_new).sum())
    if old_images:
        log.warning("The model already learned %d of these images, so it learns only the others", old_images)
    new_inputs = inputs[is_new] if old_images else inputs
    if config.method.supervised:
        task = _make_labelled_task(model, inputs, [classes[index] for index in readable], request.clusters)
    else:
        task = _make_unlabelled_task(model, new_inputs, request.clusters)
    views = read_views(model, config, request.source, entries, np.array(readable)[is_new], new_inputs)
    model, run_id = train_task(model, config, replace(task, views=views), request.workspace, checkpoints_in)

    model.eval().move_to(torch.device("cpu") if config.scale.workers else place(config.scale).device)
    new_clusters = format_count(len(model.table.get_task_clusters(model.task)), "new cluster")
    detail = f"task {model.task}, with {format_count(len(new_inputs), 'image')} and {new_clusters}"
    model.record_change(previous, "learn", detail, repeated_tasks.make_receipt(model.task, signature, digests[is_new]))
    return LearnResult(model, entries, readable, inputs, run_id, old_images=old_images)


def _read_classes(request: LearnRequest, config: Config) -> tuple[Any, list[str]]:
    """Return the entries to learn from, and each one's class. A test split beside train/ is left out."""
    method = config.method.name
    if request.labels is None and isinstance(request.source, str | os.PathLike):
        advice = f"{method} learns from labels, so give it a folder that holds a folder for each class"
        classes = infer_classes(request.entries, s3.parse_path(request.source), advice)
        training = {file: name for file, (name, is_test) in classes.items() if not is_test}
        return list(training), list(training.values())
    if np.shape(request.labels) != (len(request.entries),):
        raise BadInput(f"{method} learns from labels: y needs one for each of the {len(request.entries)} images")
    return request.entries, [str(name) for name in np.asarray(request.labels)]


def _read_inputs(
    model: Model, entries: Any, config: Config, cache_workspace: Workspace | None
) -> tuple[list[int], np.ndarray]:
    """Return the readable entries' indices and inputs. A backbone's rows go to a nameless file, so any number fit."""
    skip_damaged = config.data.skip_damaged
    with open_embedder(model, config.scale.workers, cache_workspace) as embedder:
        if not embedder:
            return read_entries(entries, model.shape, skip_damaged=skip_damaged)
        readable: list[int] = []
        with (
            storage.errors_as_cannot_write(Path(tempfile.gettempdir(), "the embeddings")),
            tempfile.TemporaryFile() as file,
        ):
            for indices, rows in map_entries(embedder, entries, model.shape, config.scale, skip_damaged=skip_damaged):
                file.write(rows.tobytes())
                readable += indices
            file.flush()
            values = np.asarray(np.memmap(file, np.float32, "r")) if readable else np.zeros(0, np.float32)
        return readable, values.reshape(len(readable), embedder.backbone.width)


def _make_unlabelled_task(model: Model, inputs: np.ndarray, clusters: int | Recurrence) -> Task:
    scored = Sample(inputs[_select_scored(inputs)], None)
    if not isinstance(clusters, Recurrence):
        require_enough_images(len(inputs), clusters, "the task")
        return Task(inputs, clusters, scored)
    if clusters.new == 0 and not model.task:
        raise BadInput("a model's first images must bring at least one new kind")
    new_count = clusters.new or 1
    # In any other case, one image will do.
    if new_count > 1 or model.settings.method.takes_steps or not model.assigner.finds_cluster_count:
        require_enough_images(len(inputs), new_count, "the task")
    return Task(inputs, new_count, scored, recurrence=clusters)


def _make_labelled_task(model: Model, inputs: np.ndarray, names: Sequence[str], clusters: int | Recurrence) -> Task:
    classes = sorted(set(names))
    if known := [name for name in classes if name in model.classes]:
        raise BadInput(f"the model has already learned the class {known[0]!r}, and each task's classes must be new")
    requested = clusters.new if isinstance(clusters, Recurrence) else clusters
    if requested not in (None, len(classes)):
        raise BadInput(f"{requested} clusters were asked for, but these images have {len(classes)} classes")
    require_enough_images(len(inputs), len(classes), "the task")
    label_by_name = {name: label for label, name in enumerate(classes, start=sum(model.method.clusters))}
    labels = np.array([label_by_name[name] for name in names])
    scored = _select_scored(inputs)
    return Task(inputs, len(classes), Sample(inputs[scored], labels[scored]), labels=labels, classes=tuple(classes))


def _select_scored(inputs: np.ndarray) -> slice:
    """Return an evenly spaced slice of at most MAX_SCORED_IMAGES inputs."""
    return slice(None, None, math.ceil(len(inputs) / MAX_SCORED_IMAGES))
