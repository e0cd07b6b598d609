"""Which of an assigner's parts make each cluster. It is plain data, so changing it needs no image."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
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
    name: str | None = None
    images: int | None = None
    """How many of the training images chose it. Models from release 0.1 did not record that."""


@dataclass(frozen=True)
class ClusterTable:
    """A cluster's place in `clusters` is its column in a model's scores."""

    clusters: tuple[Cluster, ...] = ()

    def of_task(self, task: int) -> slice:
        tasks = [cluster.task for cluster in self.clusters]
        return slice(bisect_left(tasks, task), bisect_right(tasks, task))

    def with_task(self, task: int, parts: range, names: Sequence[str] = ()) -> "ClusterTable":
        """With one new cluster for each part, under that part's number."""
        new = (Cluster(part, task, (part,), name) for part, name in zip_longest(parts, names))
        return ClusterTable((*self.clusters, *new))

    def with_sizes(self, images: Mapping[int, int]) -> "ClusterTable":
        """`images` is keyed by cluster number."""
        return ClusterTable(tuple(replace(each, images=images.get(each.number, each.images)) for each in self.clusters))

    def to_records(self) -> list[dict[str, Any]]:
        return [asdict(cluster) for cluster in self.clusters]

    @classmethod
    def from_records(cls, records: Any) -> "ClusterTable":
        return cls(TypeAdapter(tuple[Cluster, ...]).validate_python(records))
