"""Cutting a data set into a stream. Labels choose each task's images; only a supervised method trains on them."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fbcc.basics.errors import BadInput
from fbcc.basics.wording import format_count
from fbcc.data.copies import find_copies, measure_spacing
from fbcc.data.datasets import RawDataset
from fbcc.data.groups import plan_tasks
from fbcc.data.reader import DAMAGED, DatasetReader
from fbcc.data.settings import DataSettings
from fbcc.data.splitting import Splitter
from fbcc.data.stream import IndexedStream, Sample, Stream, Task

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
    source, settings = reader.source, settings.resolve(reader.source)
    if settings.holdout == "test" and not source.is_test.any():
        raise BadInput("data.holdout=test, but this data has no test split")

    plans, splitter = plan_tasks(source, settings), Splitter(source, settings)
    labels = source.labels if settings.labelled else None
    if supervised:
        if any(plan.recurrence for plan in plans):
            raise BadInput("a method that learns from labels needs each task's classes to be new, and here they recur")
        renumbered = np.zeros(len(source.classes), np.int64)
        in_order = [label for plan in plans for label in plan.labels]
        renumbered[in_order] = range(len(in_order))
        labels = renumbered[source.labels]
    subsets = splitter.choose_subsets([plan.groups for plan in plans], only_labelled=supervised)
    by_task = _read_subsets(reader, subsets, labels)
    if not settings.holdout:
        by_task = _divide_training(splitter, by_task)
    if settings.holdout or settings.reserve:
        by_task = _drop_copies(reader, by_task, settings)

    tasks, has_reserved = [], settings.reserve and not (settings.only_reserved or settings.without_reserved)
    for index, (plan, (training, scored, reserved)) in enumerate(zip(plans, by_task, strict=True)):
        require_enough_images(len(training.inputs), plan.clusters, f"task {index + 1}")
        scored = reserved if settings.only_reserved else scored
        if not len(scored.inputs) or (has_reserved and not len(reserved.inputs)):
            raise BadInput(f"data.holdout={settings.holdout} leaves task {index + 1} too few images to score")
        task = Task(training.inputs, plan.clusters, scored, reserved if has_reserved else None)
        task = replace(task, recurrence=plan.recurrence)
        names = tuple(source.classes[label] for label in plan.labels)
        tasks.append(replace(task, labels=training.labels, classes=names) if supervised else task)
    return Stream(tasks, reader.shape)


def list_drawable(source: RawDataset, settings: DataSettings) -> list[int]:
    """Return the index of every image that the stream holds for some value of `data.draw`."""
    settings = settings.resolve(source)
    splitter = Splitter(source, settings)
    groups = splitter.list_groups()
    if not settings.draw_changes_order and settings.class_order != "shuffled":
        groups = [group for plan in plan_tasks(source, settings) for group in plan.groups]
    return np.sort(np.concatenate([splitter.list_drawable(group) for group in groups])).tolist()


def _read_subsets(reader: DatasetReader, subsets: list[np.ndarray], labels: np.ndarray | None) -> list[Subsets]:
    """Return each task's readable images, as positions. `subsets` are as `choose_subsets` orders them."""
    reader.read(np.concatenate(subsets))  # In this order, so that each subset of a first stream is a view.
    samples = []
    for indices in subsets:
        readable = indices[reader.read(indices) != DAMAGED]
        readable_labels = None if labels is None else labels[readable].astype(np.int64)
        samples.append(Sample(reader.read(readable), readable_labels, ids=reader.identify(readable)))
    return [Subsets(*samples[start : start + 3]) for start in range(0, len(samples), 3)]


def _divide_training(splitter: Splitter, by_task: list[Subsets]) -> list[Subsets]:
    """Score the training images that can be scored, and reserve some of those."""
    is_reserved, divided = splitter.mark_reserved_training(), []
    for training, *_ in by_task:
        assert training.ids
        reserved, scorable = is_reserved[training.ids.indices], splitter.is_scorable[training.ids.indices]
        divided.append(Subsets(training, training.select(scorable & ~reserved), training.select(scorable & reserved)))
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
