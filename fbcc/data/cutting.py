"""Cutting a data set into a stream. Labels choose each task's images; only a supervised method trains on them."""

import logging
import unicodedata
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from fbcc.basics import seeds
from fbcc.basics.errors import BadInput
from fbcc.basics.wording import so_many
from fbcc.config.keys import nearest
from fbcc.data import embeddings
from fbcc.data.dealing import deal
from fbcc.data.images.cache import decoded
from fbcc.data.images.shape import Shape, squared
from fbcc.data.inputs import InputShape, RowShape
from fbcc.data.settings import DataSettings
from fbcc.data.sources import Source, one_task_each, read_source
from fbcc.data.stream import Recurrence, Sample, Stream, Task

log = logging.getLogger(__name__)

Reader = Callable[[str, Path | None, Path], Source]
"""`read_source`, or one that remembers its answers."""


def load_stream(settings: DataSettings, cache: Path, *, supervised: bool = False, read: Reader = read_source) -> Stream:
    if settings.labelled:
        source = read(settings.name, next(iter(settings.paths), None), cache)
        classes = _classes_per_task(settings, source.classes)
        clusters = [len(group) for group in classes]
    else:
        source = one_task_each(settings.paths, cache)
        classes = [[index] for index in range(len(source.classes))]
        clusters = np.broadcast_to(1 if settings.kinds_recur else settings.clusters or 1, len(classes)).tolist()
    if isinstance(source.shape, RowShape):
        source = _whole_unit_rows(source, source.shape.width, settings)
    if settings.holdout == "test" and not source.is_test.any():
        raise BadInput("data.holdout=test, but this data has no test split")

    keep = np.linspace(1, 0.1, len(classes))[::-1] if settings.imbalanced else np.ones(len(classes))
    splits = [
        {label: _split(source, label, share, settings) for label in group}
        for group, share in zip(classes, keep, strict=True)
    ]
    dealt = deal([{label: split[0] for label, split in task.items()} for task in splits], settings)
    # Each subset is in the source's order, so that it betrays no label. A class is scored in its first task.
    subsets: list[np.ndarray] = []
    for training_rows, task_splits in zip(dealt, splits, strict=True):
        _, *held = map(np.concatenate, zip(*task_splits.values(), strict=True))
        subsets += map(np.sort, [training_rows, *held])
    if supervised:
        number = np.zeros(len(source.classes), np.int64)
        number[np.concatenate(classes)] = range(sum(clusters))
        source = replace(source, labels=number[source.labels])
    shape = _shape(source, settings)
    samples = _read(source, subsets, shape, settings, cache)
    if settings.holdout:
        samples = _without_copies(samples, only_warn=settings.score_copies)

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
    return Stream(tasks, shape)


def _whole_unit_rows(source: Source, width: int, settings: DataSettings) -> Source:
    is_whole = embeddings.are_whole(source.inputs, width)
    damaged = []
    for row in np.flatnonzero(~is_whole):
        file = 0 if settings.labelled else source.labels[row]
        first_row = 0 if settings.labelled else np.searchsorted(source.labels, file)
        damaged.append(f"{row - first_row} of {settings.paths[file]}")
    embeddings.report_damaged(damaged, skip=settings.skip_damaged, how_to_skip="data.skip_damaged=true")
    rows = embeddings.unit(np.asarray(source.inputs)[is_whole])
    return replace(source, inputs=rows, labels=source.labels[is_whole], is_test=source.is_test[is_whole])


def _without_copies(samples: list[Sample], *, only_warn: bool) -> list[Sample]:
    """`samples` are each task's training, scored and reserved inputs in turn. The last two lose copies of the first."""
    trained = {hash(image.tobytes()) for sample in samples[::3] for image in sample.inputs}
    kept, held_out, copies = list(samples), 0, 0
    for index, (inputs, labels, _) in enumerate(samples):
        if index % 3 == 0:
            continue
        is_new = np.array([hash(image.tobytes()) not in trained for image in inputs], bool)
        held_out += len(inputs)
        copies += int((~is_new).sum())
        if not (only_warn or is_new.all()):
            kept[index] = Sample(inputs[is_new], None if labels is None else labels[is_new])
    if copies:
        effect = "which flatters the scores" if only_warn else "so they are not scored"
        log.warning("%d of the %d held-out images are copies of training images, %s", copies, held_out, effect)
    return kept


def require_enough_images(images: int, clusters: int, where: object) -> None:
    if images < max(clusters, 2):
        raise BadInput(f"{where} has {so_many(images, 'training image')}, too few for {so_many(clusters, 'cluster')}")


def _classes_per_task(settings: DataSettings, names: list[str]) -> list[list[int]]:
    order = list(range(len(names)))
    if settings.class_order == "shuffled" or (settings.draws_order and settings.draw is not None):
        settings.random("class order").shuffle(order)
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
    own = np.flatnonzero(source.labels == label)
    rows = random.permutation(own)[: settings.per_class]
    if settings.holdout == "test":
        held, training = rows[source.is_test[rows]], rows[~source.is_test[rows]]
    else:
        held, training = np.split(rows, [round(settings.holdout * len(rows))])
    reserved, scored = np.split(held, [round(settings.reserve * len(held))])
    if settings.draw is not None:  # As many of each again, from all the images that are not reserved.
        random = settings.random(label, "split")
        others = random.permutation(np.setdiff1d(own if settings.redraw_cap else rows, reserved))
        if settings.holdout == "test":
            for_scoring, for_training = others[source.is_test[others]], others[~source.is_test[others]]
        else:
            for_scoring, for_training = np.split(others, [len(scored)])
        scored, training = for_scoring[: len(scored)], for_training[: len(training)]
    training = training[random.random(len(training)) < keep]
    if settings.only_reserved:
        return [training, reserved, reserved[:0]]
    return [training, scored, reserved[:0] if settings.without_reserved else reserved]


def _shape(source: Source, settings: DataSettings) -> InputShape:
    if isinstance(source.shape, RowShape):
        return source.shape
    return Shape(source.shape.channels, settings.size or source.shape.size, settings.framing)


def _read(
    source: Source, subsets: list[np.ndarray], shape: InputShape, settings: DataSettings, cache: Path
) -> list[Sample]:
    """All subsets are decoded together, so one message lists every damaged file and each subset is a slice."""
    rows = np.concatenate(subsets)
    if isinstance(source.inputs, list):
        assert isinstance(shape, Shape)
        # Draws that only reorder the same files share one decoded copy, at the price of holding their own in memory.
        files, order = (rows, slice(None)) if settings.draw is None else np.unique(rows, return_inverse=True)
        inputs, readable = decoded([source.inputs[row] for row in files], shape, cache, settings.skip_damaged)
        if settings.draw is not None:
            inputs, readable = inputs[(readable.cumsum() - 1)[order][readable[order]]], readable[order]
    else:
        inputs, readable = source.inputs[rows], np.ones(len(rows), bool)
        if isinstance(shape, Shape) and shape.dimensions != source.shape.dimensions:
            inputs = np.stack([squared(Image.fromarray(x.transpose(1, 2, 0).squeeze()), shape) for x in inputs])
    ends = np.cumsum([0, *readable])[np.cumsum([len(subset) for subset in subsets])[:-1]]
    labels = np.split(source.labels[rows[readable]].astype(np.int64), ends)
    pairs = zip(np.split(inputs, ends), labels, strict=True)
    return [Sample(own, truth if settings.labelled else None) for own, truth in pairs]
