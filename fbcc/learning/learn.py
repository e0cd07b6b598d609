"""`fbcc learn` and `partial_fit`: a run of one task, for a model whose earlier images are gone."""

import hashlib
import json
import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.data.entries import all_images
from fbcc.data.stream import Open, Sample, Stream, Task, require_enough_images
from fbcc.grouping.partition import MOST_IMAGES
from fbcc.images.layouts import by_class
from fbcc.learning import passes as passing
from fbcc.model.folder import serialise
from fbcc.model.model import Model
from fbcc.networks.frozen import remembering
from fbcc.runs import checks
from fbcc.runs.config import Config
from fbcc.runs.run import Run, store_for
from fbcc.runtime.placement import place
from fbcc.runtime.session import placed
from fbcc.storage.workspace import Workspace

log = logging.getLogger(__name__)

UNFINISHED = ".learning"
"""In a model folder, the checkpoints of a task that is being added."""
MOST_SCORED = 1000


class Learned(NamedTuple):
    images: np.ndarray
    readable: list[int]
    """Which entries those are."""
    run_id: str | None
    detail: str
    """For the model's history."""


@contextmanager
def adding_task(
    model: Model,
    config: Config,
    entries: list[Any],
    names: Sequence[str],
    clusters: int | Open,
    workspace: Workspace,
    home: Path | None,
) -> Iterator[Learned]:
    """Changes `model`. The block stores it in `home`, if it has one; the checkpoints and decoded images then go.

    `names` are a supervised task's classes, one for each entry. A number of `clusters` says that all are new.
    """
    store = store_for(config, workspace)
    in_workspace = bool(store or config.name)
    with storage.scratch() as scratch, remembering(model):
        if config.method.name == "frozen" and (config.scale.workers or len(entries) > MOST_IMAGES):
            # Embedding is nearly all of its work. What is left needs neither the pixels nor the workers.
            images, readable = passing.features(model, entries, config.scale, config.data.skip_damaged)
            here = config.scale.model_copy(update={"workers": 0, "min_workers": None, "gpu": False, "cpus": None})
            config = config.model_copy(update={"scale": here})
        else:
            images, readable = all_images(entries, model.shape, None, config.data.skip_damaged)
        checks.require_work_for_each_worker(config, len(images))
        if not len(images):
            raise BadInput("none of the images can be read")
        scored = Sample(images[_scored_rows(images)], None)
        if config.method.supervised:
            task = _labelled(model, images, [names[index] for index in readable], clusters)
        elif isinstance(clusters, Open):
            task = Task(images, _new(model, clusters), scored, open=clusters)
        else:
            task = Task(images, clusters, scored)
        if not (task.open and task.clusters == 1 and config.method.assigners == ["gaussians"]):  # One image will do.
            require_enough_images(len(images), task.clusters, "the task")
        stream = Stream([task], earlier=model.task)
        checks.rehearse(model.cpu(), stream)

        # The same call finds the same folder again, and so resumes.
        name = f"task-{model.task + 1}-{_digest(model, config, stream)}"
        folder = home / UNFINISHED / name if home else scratch / name
        if in_workspace:
            workspace.prepare()
            label = config.name or (home.name if home else "model")
            tracking = config.tracking.model_copy(update={"experiment": config.tracking.experiment or label})
            folder = workspace.run(f"{label}-{name}")
            config = config.model_copy(update={"name": folder.name, "tracking": tracking})
        with placed(
            config.scale,
            True,
            workspace.root if in_workspace else None,
            store.uri if store else None,
            not storage.is_local(folder),
        ) as placement:
            seen_by_all = in_workspace or placement.one_machine or not storage.is_local(folder)
            worth_saving = bool(in_workspace or home or placement.workers)
            run = Run(config, folder, store, {"kind": "learn"}, resumable=seen_by_all and worth_saving)
            result = run.execute_alone(stream, placement, model)
        model.eval().move_to(_device_here(config))
        new = len(model.table.clusters[model.table.of_task(model.task)])
        detail = f"task {model.task}, with {len(images):,} image(s) and {new} new cluster(s)"
        yield Learned(images, readable, result["run_id"], detail)
    if home:
        storage.remove_tree(home / UNFINISHED)


def class_names(files: list[Path], folder: Path, config: Config) -> dict[Path, str]:
    """Of the files to learn from: a test split beside train/ is left out."""
    advice = f"{config.method.name} learns from labels, so give it a folder that holds a folder for each class"
    return {file: name for file, (name, is_test) in by_class(files, folder, advice).items() if not is_test}


def _new(model: Model, told: Open) -> int:
    if told.new == 0 and not model.task:
        raise BadInput("a model's first images must bring at least one new kind")
    return told.new or 1


def _labelled(model: Model, images: np.ndarray, names: Sequence[str], clusters: int | Open) -> Task:
    new = sorted(set(names))
    if known := [name for name in new if name in model.classes]:
        raise BadInput(f"the model has already learned the class {known[0]!r}, and each task's classes must be new")
    if (count := clusters.new if isinstance(clusters, Open) else clusters) not in (None, len(new)):
        raise BadInput(f"{count} clusters were asked for, but these images have {len(new)} classes")
    label = {name: number for number, name in enumerate(new, sum(model.method.clusters))}
    labels, rows = np.array([label[name] for name in names]), _scored_rows(images)
    return Task(images, len(new), Sample(images[rows], labels[rows]), labels=labels, classes=tuple(new))


def _scored_rows(images: np.ndarray) -> slice:
    return slice(None, None, math.ceil(len(images) / MOST_SCORED) or 1)


def _device_here(config: Config) -> torch.device:
    """With workers, the GPUs are theirs."""
    return torch.device("cpu") if config.scale.workers else place(config.scale).device


def _digest(model: Model, config: Config, stream: Stream) -> str:
    identity = json.dumps([config.outcome_settings(), config.contents(), stream.fingerprint, model.table.to_record()])
    return hashlib.sha256(identity.encode() + serialise(model.state_dict())).hexdigest()[:10]
