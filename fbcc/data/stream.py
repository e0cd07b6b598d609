"""A data set cut into a sequence of tasks. Labels choose each task's images; only a supervised one trains on them."""

import hashlib
import logging
import unicodedata
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from fbcc.basics import seeds
from fbcc.basics.errors import BadInput
from fbcc.config.keys import nearest
from fbcc.data.dealing import deal
from fbcc.data.settings import DataSettings
from fbcc.data.sources import Source, one_task_each, read_source
from fbcc.images.cache import decoded
from fbcc.images.shape import Framing, Shape, squared

log = logging.getLogger(__name__)


class Sample(NamedTuple):
    """Images to score. Labels are unique across tasks, and None for unlabelled data."""

    images: np.ndarray
    labels: np.ndarray | None


class Open(NamedTuple):
    """Says of a task that some of its kinds may be known ones."""

    new: int | None = None
    """How many are not, if the method is told."""


@dataclass(frozen=True)
class Task:
    images: np.ndarray
    clusters: int
    scored: Sample
    reserved: Sample | None = None
    parts: tuple["Task", ...] = ()
    """For offline training, the tasks that this one joins. They are scored in its place."""
    labels: np.ndarray | None = None
    """Of the training images, in a supervised stream. All its labels count up in the order of tasks."""
    classes: tuple[str, ...] = ()
    """The names of this task's labels, in a supervised stream."""
    open: Open | None = None
    """If so, `clusters` is only for scoring, and counts the classes that are new."""

    @property
    def scored_tasks(self) -> tuple["Task", ...]:
        return self.parts or (self,)


@dataclass(frozen=True)
class Stream:
    tasks: list[Task]
    earlier: int = 0
    """How many tasks the model had learned before these."""
    framing: Framing = Framing()  # noqa: RUF009 - It is a tuple.

    @property
    def numbered(self) -> dict[int, Task]:
        return dict(enumerate(self.tasks, self.earlier + 1))

    @property
    def shape(self) -> Shape:
        return Shape(self.tasks[0].images.shape[1], self.tasks[0].images.shape[2], self.framing)

    def all_at_once(self) -> "Stream":
        images = np.concatenate([task.images for task in self.tasks])
        clusters = sum(task.clusters for task in self.tasks)
        whole = Task(images, clusters, Sample(images[:0], None), parts=tuple(self.tasks))
        if labels := [task.labels for task in self.tasks if task.labels is not None]:
            classes = tuple(name for task in self.tasks for name in task.classes)
            whole = replace(whole, labels=np.concatenate(labels), classes=classes)
        return replace(self, tasks=[whole])

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the pixels, labels and split, wherever the files lie."""
        digest = hashlib.sha256()
        for task in (part for whole in self.tasks for part in whole.scored_tasks):
            digest.update(repr((task.clusters, task.images.shape, *task.classes, *(task.open or ()))).encode())
            for array in (task.images, task.labels, *task.scored, *(task.reserved or ())):
                if array is not None:
                    digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]


def load_stream(settings: DataSettings, cache: Path, supervised: bool = False) -> Stream:
    if settings.labelled:
        source = read_source(settings.name, next(iter(settings.paths), None), cache)
        classes = _classes_per_task(settings, source.classes)
        clusters = [len(group) for group in classes]
    else:
        source = one_task_each(settings.paths, cache)
        classes = [[index] for index in range(len(source.classes))]
        clusters = np.broadcast_to(1 if settings.open else settings.clusters or 1, len(classes)).tolist()
    if settings.holdout == "test" and not source.is_test.any():
        raise BadInput("data.holdout=test, but this data has no test split")

    keep = np.linspace(1, 0.1, len(classes))[::-1] if settings.imbalanced else np.ones(len(classes))
    splits = [
        {label: _split(source, label, share, settings) for label in group}
        for group, share in zip(classes, keep, strict=True)
    ]
    dealt = deal([{label: split[0] for label, split in task.items()} for task in splits], settings)
    # Each part is in the source's order, so that it betrays no label. A class is scored in its first task.
    parts: list[np.ndarray] = []
    for training_rows, task_splits in zip(dealt, splits, strict=True):
        _, *held = map(np.concatenate, zip(*task_splits.values(), strict=True))
        parts += map(np.sort, [training_rows, *held])
    if supervised:
        number = np.zeros(len(source.classes), np.int64)
        number[np.concatenate(classes)] = range(sum(clusters))
        source = replace(source, labels=number[source.labels])
    samples = _read(source, parts, settings, cache)

    tasks = []
    for index, count in enumerate(clusters):
        training, scored, reserved = samples[3 * index : 3 * index + 3]
        require_enough_images(len(training.images), count, f"task {index + 1}")
        if (settings.holdout and not len(scored.images)) or (settings.reserve and not len(reserved.images)):
            raise BadInput(f"data.holdout={settings.holdout} leaves task {index + 1} too few images to score")
        scored = scored if settings.holdout else training
        task = Task(training.images, count, scored, reserved if settings.reserve else None)
        if settings.open:
            task = replace(task, open=Open(None if settings.clusters == "auto" else count))
        names = tuple(source.classes[label] for label in classes[index])
        tasks.append(replace(task, labels=training.labels, classes=names) if supervised else task)
    if settings.holdout:
        _warn_of_copies(tasks)
    return Stream(tasks, framing=settings.framing)


def _warn_of_copies(tasks: list[Task]) -> None:
    trained = {hash(image.tobytes()) for task in tasks for image in task.images}
    held = [image for task in tasks for sample in (task.scored, task.reserved) if sample for image in sample.images]
    if copies := sum(hash(image.tobytes()) in trained for image in held):
        log.warning(
            "%d of the %d held-out images are copies of training images, which flatters the scores", copies, len(held)
        )


def require_enough_images(images: int, clusters: int, where: object) -> None:
    if images < max(clusters, 2):
        raise BadInput(f"{where} has {images} training image(s), too few for {clusters} cluster(s)")


def _classes_per_task(settings: DataSettings, names: list[str]) -> list[list[int]]:
    order = list(range(len(names)))
    if settings.class_order == "shuffled":
        np.random.default_rng(seeds.derive(settings.seed, "class order")).shuffle(order)
    if isinstance(settings.tasks, int):
        if settings.tasks > len(names):
            raise BadInput(f"data.tasks={settings.tasks} is more than the data's {len(names)} classes")
        return [group.tolist() for group in np.array_split(order, settings.tasks)]

    label = {str(index): index for index in order} | {
        unicodedata.normalize("NFC", name): index for index, name in enumerate(names)
    }
    groups: list[list[int]] = []
    for task in settings.tasks:
        if isinstance(task, int):
            if task > len(order):
                raise BadInput(f"data.tasks={settings.tasks} needs more than the data's {len(names)} classes")
            groups.append(order[:task])
            del order[:task]
            continue
        for name in task:
            if (name := unicodedata.normalize("NFC", name)) not in label:
                raise BadInput(f"data.tasks names the class {name!r}, which the data lacks.{nearest(name, names)}")
            if label[name] not in order:
                raise BadInput(f"data.tasks names the class {name!r} twice; tasks share no class")
            order.remove(label[name])
        groups.append([label[name] for name in task])
    return groups


def _split(source: Source, label: int, keep: float, settings: DataSettings) -> list[np.ndarray]:
    """One class's training, scored and reserved rows."""
    random = np.random.default_rng(seeds.derive(settings.seed, label, "split"))
    rows = random.permutation(np.flatnonzero(source.labels == label))[: settings.per_class]
    if settings.holdout == "test":
        held, training = rows[source.is_test[rows]], rows[~source.is_test[rows]]
    else:
        held, training = np.split(rows, [round(settings.holdout * len(rows))])
    reserved, scored = np.split(held, [round(settings.reserve * len(held))])
    return [training[random.random(len(training)) < keep], scored, reserved]


def _read(source: Source, parts: list[np.ndarray], settings: DataSettings, cache: Path) -> list[Sample]:
    """All parts are decoded together, so one message lists every damaged file and each part is a slice."""
    rows = np.concatenate(parts)
    size = 1 if source.shape.embedded else settings.size or source.shape.size
    shape = Shape(source.shape.channels, size, settings.framing)
    if isinstance(source.images, list):
        images, readable = decoded([source.images[row] for row in rows], shape, cache, settings.skip_damaged)
    else:
        images, readable = source.images[rows], np.ones(len(rows), bool)
        if size != source.shape.size:
            images = np.stack([squared(Image.fromarray(x.transpose(1, 2, 0).squeeze()), shape) for x in images])
    ends = np.cumsum([0, *readable])[np.cumsum([len(part) for part in parts])[:-1]]
    labels = np.split(source.labels[rows[readable]].astype(np.int64), ends)
    pairs = zip(np.split(images, ends), labels, strict=True)
    return [Sample(pixels, truth if settings.labelled else None) for pixels, truth in pairs]
