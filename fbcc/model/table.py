"""Which of an assigner's parts make each cluster. It is plain data, so changing it needs no image."""

import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import zip_longest
from typing import Any

from pydantic import TypeAdapter


@dataclass(frozen=True)
class Cluster:
    number: int
    """From 0. It never changes, and is never given to another cluster."""
    task: int
    """The task that brought it, from 1."""
    parts: tuple[int, ...]
    """Those from corrections count down from -1, so that a later task's parts never move them."""
    name: str | None = None
    images: int | None = None
    """How many of the training images chose it. Models from release 0.1 did not record that."""
    merged: bool = False
    """By a user, so its parts need not look alike."""

    @property
    def label(self) -> str:
        return self.name or f"cluster {self.number}"


@dataclass(frozen=True)
class ClusterTable:
    """A cluster's place in `clusters` is its column in a model's scores."""

    clusters: tuple[Cluster, ...] = ()
    issued: int = 0
    """How many numbers have been given out."""
    arrivals: tuple[tuple[int, int], ...] = ()
    """(cluster number, images) for each cluster that the newest task made or joined."""
    temperature: float = 1.0
    """Divides the scores, so that confidence is as calibrated on the newest task."""

    def of_task(self, task: int) -> slice:
        """The clusters that it brought."""
        tasks = [cluster.task for cluster in self.clusters]
        return slice(bisect_left(tasks, task), bisect_right(tasks, task))

    def holding(self, parts: slice) -> list[int]:
        """The columns of the clusters that have any of these parts."""
        own = [any(parts.start <= part < parts.stop for part in cluster.parts) for cluster in self.clusters]
        return [column for column, holds in enumerate(own) if holds]

    def with_task(self, task: int, parts: range, names: Sequence[str] = ()) -> "ClusterTable":
        """With one new cluster for each part."""
        new = [
            Cluster(self.issued + n, task, (part,), name) for n, (part, name) in enumerate(zip_longest(parts, names))
        ]
        return replace(self, clusters=(*self.clusters, *new), issued=self.issued + len(new), arrivals=())

    def regrouped(self, task: int, homes: Mapping[int, int]) -> "ClusterTable":
        """The newest task's clusters, made again: `homes` gives each part a column, past the old ones if it is new.

        A part without a home is in no cluster.
        """
        old = self.clusters[: self.of_task(task).start]
        issued = self.issued - (len(self.clusters) - len(old))
        new = [Cluster(issued + n, task, ()) for n in range(max(homes.values(), default=-1) + 1 - len(old))]
        clusters = [*old, *new]
        for part, column in homes.items():
            clusters[column] = replace(clusters[column], parts=(*clusters[column].parts, part))
        return replace(self, clusters=tuple(clusters), issued=issued + len(new))

    def with_arrivals(self, task: int, images: Mapping[int, int]) -> "ClusterTable":
        """`images` is keyed by each of the task's parts."""
        clusters, arrivals = [], []
        for cluster in self.clusters:
            if own := [images[part] for part in cluster.parts if part in images]:
                arrivals.append((cluster.number, sum(own)))
                before = 0 if cluster.task == task else cluster.images
                cluster = replace(cluster, images=None if before is None else before + sum(own))
            clusters.append(cluster)
        return replace(self, clusters=tuple(clusters), arrivals=tuple(arrivals))

    def find(self, label: str) -> Cluster | None:
        """The cluster with this name, or this `cluster N`."""
        exact = [each for each in self.clusters if each.name == label]
        alike = [each for each in self.clusters if folded(label) in (folded(each.label), f"cluster {each.number}")]
        return next(iter(exact + alike), None)

    def with_cluster(self, cluster: Cluster) -> "ClusterTable":
        """In the place of the one with its number, or as a new one."""
        clusters = {each.number: each for each in (*self.clusters, cluster)}
        return replace(self, clusters=tuple(clusters.values()), issued=max(self.issued, cluster.number + 1))

    def without(self, numbers: Collection[int]) -> "ClusterTable":
        return replace(self, clusters=tuple(each for each in self.clusters if each.number not in numbers))

    def to_record(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_record(cls, record: Any) -> "ClusterTable":
        return TypeAdapter(cls).validate_python(record)


def folded(name: str) -> str:
    """Equal for names that a person, or a Mac's file system, takes for the same."""
    return unicodedata.normalize("NFC", name.strip().casefold())
