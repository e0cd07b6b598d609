"""A stream: the sequence of tasks that a model learns and is scored on."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from fbcc.clustering.neighbours import thumbnails
from fbcc.data.embedder import Embedder, Mapper
from fbcc.data.inputs import InputShape, are_rows, chunks


class Sample(NamedTuple):
    """Inputs to score. Labels are unique across tasks, and None for unlabelled data."""

    inputs: np.ndarray
    labels: np.ndarray | None
    thumbnails: np.ndarray | None = None
    """Of the images that a backbone made these rows from. The label-free score looks for neighbours among them."""


class Recurrence(NamedTuple):
    """Says of a task that some of its kinds may be known ones."""

    new: int | None = None
    """How many kinds are new, if that is given."""


@dataclass(frozen=True)
class Task:
    inputs: np.ndarray
    """To train on: pixels or rows."""
    clusters: int
    scored: Sample
    reserved: Sample | None = None
    joined: tuple["Task", ...] = ()
    """For offline training, the tasks that this one joins. They are scored in its place."""
    labels: np.ndarray | None = None
    """Of the training inputs, in a supervised stream. All its labels count up in the order of tasks."""
    classes: tuple[str, ...] = ()
    """The names of this task's labels, in a supervised stream."""
    recurrence: Recurrence | None = None
    """With one, `clusters` is only for scoring, and counts the classes that are new."""

    @property
    def scored_tasks(self) -> tuple["Task", ...]:
        return self.joined or (self,)


@dataclass(frozen=True)
class Stream:
    tasks: list[Task]
    shape: InputShape
    """Of what the user gave, even after a backbone has made rows of it."""
    earlier: int = 0
    """How many tasks the model had learned before these."""
    embedded_from: str | None = None
    """The fingerprint of the pixels that a backbone made these rows from."""

    @property
    def numbered(self) -> dict[int, Task]:
        return dict(enumerate(self.tasks, self.earlier + 1))

    @property
    def holds_rows(self) -> bool:
        return are_rows(self.tasks[0].inputs)

    def all_at_once(self) -> "Stream":
        inputs = np.concatenate([task.inputs for task in self.tasks])
        clusters = sum(task.clusters for task in self.tasks)
        whole = Task(inputs, clusters, Sample(inputs[:0], None), joined=tuple(self.tasks))
        if labels := [task.labels for task in self.tasks if task.labels is not None]:
            classes = tuple(name for task in self.tasks for name in task.classes)
            whole = replace(whole, labels=np.concatenate(labels), classes=classes)
        return replace(self, tasks=[whole])

    def distinct_arrays(self) -> list[np.ndarray]:
        """Every task's training and scored inputs. Without a holdout those are one array."""
        samples = [sample for task in self.tasks for sample in (task.scored, task.reserved) if sample]
        arrays = [*(task.inputs for task in self.tasks), *(sample.inputs for sample in samples)]
        return list({id(array): array for array in arrays}.values())

    def embedded(self, embedder: Embedder, mapper: Mapper) -> "Stream":
        """The same stream in rows. All its images go in one call, because a cluster's workers start slowly."""
        arrays = self.distinct_arrays()
        features = embedder.embed([image for pixels in arrays for image in pixels], mapper)
        ends = np.cumsum([len(pixels) for pixels in arrays])
        rows = dict(zip(map(id, arrays), np.split(features, ends[:-1]), strict=True))

        def in_rows(sample: Sample) -> Sample:
            return Sample(rows[id(sample.inputs)], sample.labels, thumbnails_of(sample.inputs))

        tasks = [
            replace(
                task,
                inputs=rows[id(task.inputs)],
                scored=in_rows(task.scored),
                reserved=task.reserved and in_rows(task.reserved),
            )
            for task in self.tasks
        ]
        return replace(self, tasks=tasks, embedded_from=self.fingerprint)

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the pixels, labels and split, wherever the files lie. Runs store it, so it must never change."""
        if self.embedded_from:
            return self.embedded_from
        digest = hashlib.sha256()
        for task in (task for whole in self.tasks for task in whole.scored_tasks):
            four_sides = (*task.inputs.shape, 1, 1)[:4]
            digest.update(repr((task.clusters, four_sides, *task.classes, *(task.recurrence or ()))).encode())
            for array in (task.inputs, task.labels, *task.scored, *(task.reserved or ())):
                if array is not None:
                    digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]


def thumbnails_of(pixels: np.ndarray) -> np.ndarray:
    return torch.cat([thumbnails(chunk) for chunk in chunks(pixels, torch.device("cpu"))]).numpy()
