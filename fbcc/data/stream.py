"""A stream: the sequence of tasks that a model learns and is scored on."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from fbcc.clustering.neighbours import shrink_to_thumbnails
from fbcc.data.inputs import InputShape, iter_chunks
from fbcc.data.table import Table
from fbcc.data.views import Views


class ImageIds(NamedTuple):
    """Which of a data set's images a sample holds."""

    indices: np.ndarray
    names: np.ndarray
    """Each image's path, or else its row in its file."""
    classes: np.ndarray
    """The name of each image's class, or None without labels."""


class Sample(NamedTuple):
    """Inputs to score. Labels are unique across tasks, and None for unlabelled data."""

    inputs: np.ndarray
    labels: np.ndarray | None
    thumbnails: np.ndarray | None = None
    """Thumbnails of the images that a backbone made these rows from. The label-free score finds neighbours there."""
    ids: ImageIds | None = None

    def select(self, mask: np.ndarray) -> "Sample":
        if mask.all():
            return self
        labels, thumbnails = (None if array is None else array[mask] for array in (self.labels, self.thumbnails))
        return Sample(self.inputs[mask], labels, thumbnails, self.ids and ImageIds(*(ids[mask] for ids in self.ids)))


class Recurrence(NamedTuple):
    """The mark of a task in which some kinds may be known ones."""

    new: int | None = None
    """The number of new kinds, if that is given."""
    present: int | None = None
    """The number of all its kinds, if that is given too."""


@dataclass(frozen=True)
class Task:
    inputs: np.ndarray
    """The pixels or rows to train on."""
    clusters: int
    scored: Sample
    reserved: Sample | None = None
    joined: tuple["Task", ...] = ()
    """The tasks that this one joins for offline training. They are scored in its place."""
    labels: np.ndarray | None = None
    """The training inputs' labels, in a supervised stream. All its labels count up in the order of tasks."""
    classes: tuple[str, ...] = ()
    """The names of this task's labels, in a supervised stream."""
    recurrence: Recurrence | None = None
    """The mark of recurring kinds. With it, `clusters` is only for scoring, and counts the classes that are scored."""
    views: Views | None = None
    """The views of the training inputs, if those are rows and the settings ask for any."""

    @property
    def scored_tasks(self) -> tuple["Task", ...]:
        return self.joined or (self,)


@dataclass(frozen=True)
class Stream:
    tasks: list[Task]
    shape: InputShape
    """The shape of what the user gave, even after a backbone has made rows of it."""
    earlier: int = 0
    """The number of tasks that the model had learned before these."""

    @property
    def numbered(self) -> dict[int, Task]:
        return dict(enumerate(self.tasks, self.earlier + 1))

    @cached_property
    def fingerprint(self) -> str:
        views = (task.views for task in self.tasks)
        return _compute_fingerprint(self, self.tasks[0].inputs.shape[1:], lambda inputs: [inputs], views)

    def join_tasks(self) -> "Stream":
        """Return the stream as one task, for a method that learns offline."""
        inputs = np.concatenate([task.inputs for task in self.tasks])
        clusters = sum(task.clusters for task in self.tasks)
        joint = Task(inputs, clusters, Sample(inputs[:0], None), joined=tuple(self.tasks))
        if labels := [task.labels for task in self.tasks if task.labels is not None]:
            classes = tuple(name for task in self.tasks for name in task.classes)
            joint = replace(joint, labels=np.concatenate(labels), classes=classes)
        return replace(self, tasks=[joint])

    def list_arrays(self) -> list[np.ndarray]:
        """Return every task's training inputs, and then the scored ones. Without a holdout those are one array."""
        scored_tasks = [scored for task in self.tasks for scored in task.scored_tasks]
        samples = [sample for task in scored_tasks for sample in (task.scored, task.reserved) if sample]
        arrays = [*(task.inputs for task in self.tasks), *(sample.inputs for sample in samples)]
        return list({id(array): array for array in arrays}.values())

    def with_views(self, find_views: Callable[[Task], Views | None]) -> "Stream":
        return replace(self, tasks=[replace(task, views=find_views(task)) for task in self.tasks])

    def map_inputs(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        to_thumbnails: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> "Stream":
        """Return the stream with `function` applied once to each array of inputs."""
        mapped: dict[int, np.ndarray] = {}

        def map_array(inputs: np.ndarray) -> np.ndarray:
            if id(inputs) not in mapped:
                mapped[id(inputs)] = function(inputs)
            return mapped[id(inputs)]

        def map_sample(sample: Sample) -> Sample:
            small = to_thumbnails(sample.inputs) if to_thumbnails else None
            return sample._replace(inputs=map_array(sample.inputs), thumbnails=small)

        def map_task(task: Task) -> Task:
            return replace(
                task,
                inputs=map_array(task.inputs),
                scored=map_sample(task.scored),
                reserved=task.reserved and map_sample(task.reserved),
                joined=tuple(map(map_task, task.joined)),
            )

        return replace(self, tasks=list(map(map_task, self.tasks)))


@dataclass(frozen=True)
class IndexedStream:
    """A stream that holds only positions in a table. Every seed has its own, and all share the table."""

    positions: Stream
    inputs: Table
    thumbnails: Table | None = None
    """The thumbnail at each position, if a backbone made the inputs."""
    views: Table | None = None
    """The table in which the tasks' views have their positions."""

    @cached_property
    def fingerprint(self) -> str:
        """The fingerprint of the loaded stream."""
        table = self.inputs
        views = (self._load_views(task) for task in self.positions.tasks)
        return _compute_fingerprint(
            self.positions, table.dimensions, lambda positions: (table[at] for at in positions), views
        )

    def map_tables(self, function: Callable[[Table], Table]) -> "IndexedStream":
        thumbnails, views = (None if table is None else function(table) for table in (self.thumbnails, self.views))
        return IndexedStream(self.positions, function(self.inputs), thumbnails, views)

    def load(self) -> Stream:
        stream = self.positions.with_views(self._load_views)
        return stream.map_inputs(self.inputs.take, self.thumbnails.take if self.thumbnails else None)

    def _load_views(self, task: Task) -> Views | None:
        if not (task.views and self.views):
            return None
        positions = task.views.rows
        rows = self.views.take(positions.ravel())
        return task.views._replace(rows=rows.reshape(positions.shape + rows.shape[1:]))


def compute_thumbnails(pixels: np.ndarray) -> np.ndarray:
    return torch.cat([shrink_to_thumbnails(chunk) for chunk in iter_chunks(pixels, torch.device("cpu"))]).numpy()


def _compute_fingerprint(
    stream: Stream,
    dimensions: tuple[int, ...],
    read: Callable[[np.ndarray], Iterable[np.ndarray]],
    views_by_task: Iterable[Views | None],
) -> str:
    """Digest a stream's inputs, labels and split, wherever its files lie. Runs store this, so it must never change.

    `read` gives the values behind an array of inputs, in pieces.
    """
    digest = hashlib.sha256()
    for task in (scored for learned in stream.tasks for scored in learned.scored_tasks):
        four_sides = (len(task.inputs), *dimensions, 1, 1)[:4]
        digest.update(repr((task.clusters, four_sides, *task.classes, *(task.recurrence or ())[:1])).encode())
        for sample in filter(None, [Sample(task.inputs, task.labels), task.scored, task.reserved]):
            for piece in read(sample.inputs):
                digest.update(np.ascontiguousarray(piece).data)
            if sample.labels is not None:
                digest.update(np.ascontiguousarray(sample.labels).data)
    for views in filter(None, views_by_task):
        digest.update(np.ascontiguousarray(views.rows).data)
    return digest.hexdigest()[:16]
