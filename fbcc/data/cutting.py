"""Cutting a data set into a stream. Labels choose each task's images; only a supervised method trains on them."""

import logging
import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np

from fbcc.basics import seeds
from fbcc.basics.errors import BadInput
from fbcc.basics.wording import format_count
from fbcc.config.keys import did_you_mean
from fbcc.data.datasets import RawDataset
from fbcc.data.reader import DAMAGED, DatasetReader
from fbcc.data.settings import DataSettings
from fbcc.data.stream import IndexedStream, Recurrence, Sample, Stream, Task
from fbcc.data.task_allocation import allocate_to_tasks

log = logging.getLogger(__name__)


def load_stream(settings: DataSettings, cache: Path, *, supervised: bool = False) -> Stream:
    """Read a data set for a single stream."""
    reader = DatasetReader(settings, cache)
    return IndexedStream(cut_stream(reader, settings, supervised=supervised), reader.table).load()


def cut_stream(reader: DatasetReader, settings: DataSettings, *, supervised: bool = False) -> Stream:
    """Return the stream that these settings describe, with positions in the data set's table for its inputs."""
    source = reader.source
    if settings.holdout == "test" and not source.is_test.any():
        raise BadInput("data.holdout=test, but this data has no test split")

    classes = _assign_classes(settings, source.classes)
    if settings.labelled:
        clusters = [len(task_classes) for task_classes in classes]
    else:
        clusters = np.broadcast_to(1 if settings.kinds_recur else settings.clusters or 1, len(classes)).tolist()

    labels = source.labels
    if supervised:
        renumbered = np.zeros(len(source.classes), np.int64)
        renumbered[np.concatenate(classes)] = range(sum(clusters))
        labels = renumbered[labels]
    samples = _read_subsets(reader, _choose_subsets(source, classes, settings), labels if settings.labelled else None)
    if settings.holdout:
        samples = _drop_copies(reader, samples, only_warn=settings.score_copies)

    tasks, has_reserved = [], settings.reserve and not (settings.only_reserved or settings.without_reserved)
    for index, count in enumerate(clusters):
        training, scored, reserved = samples[3 * index : 3 * index + 3]
        require_enough_images(len(training.inputs), count, f"task {index + 1}")
        if (settings.holdout and not len(scored.inputs)) or (has_reserved and not len(reserved.inputs)):
            raise BadInput(f"data.holdout={settings.holdout} leaves task {index + 1} too few images to score")
        scored = scored if settings.holdout else training
        task = Task(training.inputs, count, scored, reserved if has_reserved else None)
        if settings.kinds_recur:
            task = replace(task, recurrence=Recurrence(None if settings.clusters == "auto" else count))
        names = tuple(source.classes[label] for label in classes[index])
        tasks.append(replace(task, labels=training.labels, classes=names) if supervised else task)
    return Stream(tasks, reader.shape)


def list_drawable(source: RawDataset, settings: DataSettings) -> list[int]:
    """Return the index of every image that the stream holds for some value of `data.draw`."""
    labels = list(range(len(source.classes)))
    if not settings.draw_changes_order and settings.class_order != "shuffled":
        labels = [label for task_classes in _assign_classes(settings, source.classes) for label in task_classes]
    if settings.redraw_cap:
        return np.flatnonzero(np.isin(source.labels, labels)).tolist()
    return sorted(index for label in labels for index in _cap_class(source, label, settings)[0].tolist())


def _choose_subsets(source: RawDataset, classes: list[list[int]], settings: DataSettings) -> list[np.ndarray]:
    """Return the indices of each task's training, scored and reserved images in turn."""
    keep = np.linspace(1, 0.1, len(classes))[::-1] if settings.imbalanced else np.ones(len(classes))
    splits = [
        {label: _split_class(source, label, share, settings) for label in task_classes}
        for task_classes, share in zip(classes, keep, strict=True)
    ]
    dealt = allocate_to_tasks([{label: split[0] for label, split in task.items()} for task in splits], settings)
    # Each subset is in the source's order, so that it betrays no label. A class is scored in its first task.
    subsets: list[np.ndarray] = []
    for training, task_splits in zip(dealt, splits, strict=True):
        _, *held_out = map(np.concatenate, zip(*task_splits.values(), strict=True))
        subsets += map(np.sort, [training, *held_out])
    return subsets


def _read_subsets(reader: DatasetReader, subsets: list[np.ndarray], labels: np.ndarray | None) -> list[Sample]:
    """Return the positions and labels of each subset's readable images."""
    reader.read(np.concatenate(subsets))  # In this order, so that each subset of a first stream is a view.
    samples = []
    for indices in subsets:
        readable = indices[reader.read(indices) != DAMAGED]
        samples.append(Sample(reader.read(readable), None if labels is None else labels[readable].astype(np.int64)))
    return samples


def _drop_copies(reader: DatasetReader, samples: list[Sample], *, only_warn: bool) -> list[Sample]:
    """Drop copies of training images from the held-out ones. `samples` are as `_choose_subsets` orders them."""
    trained = {digest for sample in samples[::3] for digest in reader.digest_inputs(sample.inputs)}
    kept, held_out, copies = list(samples), 0, 0
    for index, (positions, labels, _) in enumerate(samples):
        if index % 3 == 0:
            continue
        is_new = np.array([digest not in trained for digest in reader.digest_inputs(positions)], bool)
        held_out += len(positions)
        copies += int((~is_new).sum())
        if not only_warn:
            kept[index] = Sample(positions[is_new], None if labels is None else labels[is_new])
    if copies:
        effect = "which flatters the scores" if only_warn else "so they are not scored"
        log.warning("%d of the %d held-out images are copies of training images, %s", copies, held_out, effect)
    return kept


def require_enough_images(images: int, clusters: int, where: object) -> None:
    if images < max(clusters, 2):
        raise BadInput(
            f"{where} has {format_count(images, 'training image')}, too few for {format_count(clusters, 'cluster')}"
        )


def _assign_classes(settings: DataSettings, names: list[str]) -> list[list[int]]:
    """Return the labels of each task's new classes. An unlabelled folder stands as one class."""
    order = list(range(len(names)))
    if not settings.labelled:
        return [[label] for label in order]
    if settings.class_order == "shuffled" or (settings.draw_changes_order and settings.draw is not None):
        settings.make_rng("class order").shuffle(order)
    if isinstance(settings.tasks, int):
        if settings.tasks > len(names):
            raise BadInput(f"data.tasks={settings.tasks} is more than the data's {len(names)} classes")
        return [task.tolist() for task in np.array_split(order, settings.tasks)]

    label = {str(index): index for index in order} | {
        unicodedata.normalize("NFC", name): index for index, name in enumerate(names)
    }
    classes: list[list[int]] = []
    for task in settings.tasks:
        if isinstance(task, int):
            if task > len(order):
                raise BadInput(f"data.tasks={settings.tasks} needs more than the data's {len(names)} classes")
            classes.append(order[:task])
            del order[:task]
            continue
        for name in task:
            if (name := unicodedata.normalize("NFC", name)) not in label:
                raise BadInput(f"data.tasks names the class {name!r}, which the data lacks.{did_you_mean(name, names)}")
            if label[name] not in order:
                raise BadInput(f"data.tasks names the class {name!r} twice; tasks share no class")
            order.remove(label[name])
        classes.append([label[name] for name in task])
    return classes


def _cap_class(source: RawDataset, label: int, settings: DataSettings) -> tuple[np.ndarray, np.random.Generator]:
    """Return the images that `data.per_class` keeps of a class, shuffled, and the generator that goes on from there."""
    random = np.random.default_rng(seeds.derive(settings.seed, label, "split"))
    return random.permutation(np.flatnonzero(source.labels == label))[: settings.per_class], random


def _split_class(source: RawDataset, label: int, keep: float, settings: DataSettings) -> list[np.ndarray]:
    """Return the indices of one class's training, scored and reserved images."""
    capped, random = _cap_class(source, label, settings)
    if settings.holdout == "test":
        held_out, training = capped[source.is_test[capped]], capped[~source.is_test[capped]]
    else:
        held_out, training = np.split(capped, [round(settings.holdout * len(capped))])
    reserved, scored = np.split(held_out, [round(settings.reserve * len(held_out))])

    if settings.draw is not None:  # As many of each again, from all the images that are not reserved.
        random = settings.make_rng(label, "split")
        pool = np.flatnonzero(source.labels == label) if settings.redraw_cap else capped
        others = random.permutation(np.setdiff1d(pool, reserved))
        if settings.holdout == "test":
            for_scoring, for_training = others[source.is_test[others]], others[~source.is_test[others]]
        else:
            for_scoring, for_training = np.split(others, [len(scored)])
        scored, training = for_scoring[: len(scored)], for_training[: len(training)]

    training = training[random.random(len(training)) < keep]
    if settings.only_reserved:
        return [training, reserved, reserved[:0]]
    return [training, scored, reserved[:0] if settings.without_reserved else reserved]
