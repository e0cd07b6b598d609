"""Cutting a data set into a stream. Labels choose each task's images; only a supervised method trains on them."""

import logging
import unicodedata
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fbcc.basics import seeds
from fbcc.basics.errors import BadInput
from fbcc.basics.wording import format_count
from fbcc.config.keys import did_you_mean
from fbcc.data.copies import find_copies, measure_spacing
from fbcc.data.datasets import RawDataset
from fbcc.data.reader import DAMAGED, DatasetReader
from fbcc.data.settings import DataSettings
from fbcc.data.stream import IndexedStream, Recurrence, Sample, Stream, Task
from fbcc.data.task_allocation import allocate_to_tasks

log = logging.getLogger(__name__)


class Subsets(NamedTuple):
    """The three roles in which a task uses images. Without a holdout, the other two divide `training` between them."""

    training: Sample
    scored: Sample
    reserved: Sample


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
    by_task = _read_subsets(reader, _choose_subsets(source, classes, settings), labels if settings.labelled else None)
    if not settings.holdout:
        by_task = _divide_training(source, by_task, settings)
    if settings.holdout or settings.reserve:
        by_task = _drop_copies(reader, by_task, settings)

    tasks, has_reserved = [], settings.reserve and not (settings.only_reserved or settings.without_reserved)
    for index, (count, (training, scored, reserved)) in enumerate(zip(clusters, by_task, strict=True)):
        require_enough_images(len(training.inputs), count, f"task {index + 1}")
        scored = reserved if settings.only_reserved else scored
        if not len(scored.inputs) or (has_reserved and not len(reserved.inputs)):
            raise BadInput(f"data.holdout={settings.holdout} leaves task {index + 1} too few images to score")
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
    return sorted(int(index) for label in labels for index in _cap_class(source, label, settings))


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


def _read_subsets(reader: DatasetReader, subsets: list[np.ndarray], labels: np.ndarray | None) -> list[Subsets]:
    """Return each task's readable images, as positions. `subsets` are as `_choose_subsets` orders them."""
    reader.read(np.concatenate(subsets))  # In this order, so that each subset of a first stream is a view.
    samples = []
    for indices in subsets:
        readable = indices[reader.read(indices) != DAMAGED]
        readable_labels = None if labels is None else labels[readable].astype(np.int64)
        samples.append(Sample(reader.read(readable), readable_labels, ids=reader.identify(readable)))
    return [Subsets(*samples[start : start + 3]) for start in range(0, len(samples), 3)]


def _divide_training(source: RawDataset, by_task: list[Subsets], settings: DataSettings) -> list[Subsets]:
    """Score the training images. The same share of each class is reserved, whichever images a cap or a draw takes."""
    is_reserved = np.zeros(len(source.labels), bool)
    for label in range(len(source.classes)) if settings.reserve else ():
        shuffled, _ = _shuffle_class(source, label, settings)
        is_reserved[shuffled] = np.diff(np.floor(settings.reserve * np.arange(len(shuffled) + 1))) > 0
    divided = []
    for training, *_ in by_task:
        assert training.ids
        mask = is_reserved[training.ids.indices]
        divided.append(Subsets(training, training.select(~mask), training.select(mask)))
    return divided


def _drop_copies(reader: DatasetReader, by_task: list[Subsets], settings: DataSettings) -> list[Subsets]:
    """Score no copy of a training image as held out, and no copy of a reserved image as one that is not."""
    training, scored, reserved = map(list, zip(*by_task, strict=True))
    trained = np.concatenate([sample.inputs for sample in training])
    spacing = measure_spacing(reader.sketch(trained)) if settings.copies == "similar" else None

    def drop(samples: list[Sample], originals: list[Sample]) -> list[Sample]:
        positions, known = (np.concatenate([sample.inputs for sample in group]) for group in (samples, originals))
        digests = set(reader.digest_inputs(known))
        is_copy = np.array([digest in digests for digest in reader.digest_inputs(positions)], bool)
        if spacing is not None:
            is_copy |= find_copies(reader.sketch(positions), reader.sketch(known), spacing)
        masks = np.split(is_copy, np.cumsum([len(sample.inputs) for sample in samples])[:-1])
        return [sample.select(~mask) for sample, mask in zip(samples, masks, strict=True)]

    if settings.holdout:
        held_out = [*scored, *reserved]
        kept = drop(held_out, training)
        total, left = (sum(len(sample.inputs) for sample in samples) for samples in (held_out, kept))
        if left < total:
            effect = "which flatters the scores" if settings.score_copies else "so they are not scored"
            log.warning("%d of the %d held-out images are copies of training images, %s", total - left, total, effect)
        if not settings.score_copies:
            scored, reserved = kept[: len(by_task)], kept[len(by_task) :]
    if settings.reserve and spacing is not None:  # The reserved ones stay, because all seeds share them.
        scored = drop(scored, reserved)
    return list(map(Subsets, training, scored, reserved))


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


def _shuffle_class(source: RawDataset, label: int, settings: DataSettings) -> tuple[np.ndarray, np.random.Generator]:
    """Return a class's images in the order in which a cap takes them, and the generator that goes on from there."""
    random = np.random.default_rng(seeds.derive(settings.seed, label, "split"))
    return random.permutation(np.flatnonzero(source.labels == label)), random


def _cap_class(source: RawDataset, label: int, settings: DataSettings) -> np.ndarray:
    return _shuffle_class(source, label, settings)[0][: settings.per_class]


def _split_class(source: RawDataset, label: int, keep: float, settings: DataSettings) -> list[np.ndarray]:
    """Return the indices of one class's training, scored and reserved images."""
    shuffled, random = _shuffle_class(source, label, settings)
    capped = shuffled[: settings.per_class]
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
    return [training, scored[:0] if settings.only_reserved else scored, reserved]
