"""Which of an assigner's parts make each cluster. It is plain data, so changing it needs no image."""

import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import zip_longest
from typing import Any

from pydantic import TypeAdapter

from fbcc.assigners.base import Homes, Part


@dataclass(frozen=True)
class Cluster:
    number: int
    """From 0. It never changes, and is never given to another cluster."""
    task: int
    """The task that brought it, from 1."""
    parts: tuple[int, ...]
    name: str | None = None
    images: int | None = None
    """How many of the training images chose it, if that was recorded."""
    curated: bool = False
    """A user merged, split or corrected it."""
    counted: bool = False
    """It is one of a number that a user gave."""

    @property
    def is_shaped(self) -> bool:
        return self.curated or self.name is not None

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
    moves: tuple[tuple[int, int | None, int], ...] = ()
    """(from, to, images) by cluster number, for the earlier images that the last regrouping moved, perhaps to none."""
    temperature: float = 1.0
    """Divides the scores, so that confidence is calibrated."""

    def of_task(self, task: int) -> list[Cluster]:
        """The clusters that it brought."""
        return [cluster for cluster in self.clusters if cluster.task == task]

    def columns_by_part(self) -> dict[int, int]:
        """A part that is in no cluster is left out."""
        return {part: column for column, cluster in enumerate(self.clusters) for part in cluster.parts}

    def regrouped(
        self,
        homes: Homes,
        parts: Sequence[Part],
        task: int,
        names: Sequence[str] = (),
        *,
        before: Sequence[Part] = (),
        moves: Sequence[tuple[int, int | None, int]] = (),
    ) -> "ClusterTable":
        """With each part in `homes` moved there, and its images with it. A cluster that is left without parts goes.

        The new clusters belong to `task`, and take the `names` in order. `before` has the parts as they were, if
        any has been fitted again, and `moves` are by column.
        """
        columns = max((home + 1 for home in homes.values() if home is not None), default=0)
        numbers = range(self.issued, self.issued + columns - len(self.clusters))
        new = [Cluster(number, task, (), name, images=0) for number, name in zip_longest(numbers, names)]
        clusters, before = [], before or parts
        for column, cluster in enumerate([*self.clusters, *new]):
            leaving = [part for part in cluster.parts if homes.get(part, column) != column]
            coming = [part for part, home in homes.items() if home == column and part not in cluster.parts]
            own = (*(part for part in cluster.parts if part not in leaving), *coming)
            refitted = [part for part in cluster.parts if part not in leaving and parts[part] != before[part]]
            gained = total_images([cluster.images, *(parts[part].images for part in (*coming, *refitted))])
            lost = total_images([before[part].images for part in (*leaving, *refitted)])
            images = None if gained is None or lost is None else max(0, gained - lost)
            if own:
                clusters.append(replace(cluster, parts=own, images=images))
        number_at = dict(enumerate(cluster.number for cluster in [*self.clusters, *new]))
        by_number = tuple((number_at[old], None if to is None else number_at[to], images) for old, to, images in moves)
        return replace(self, clusters=tuple(clusters), issued=self.issued + len(new), moves=by_number)

    def marked(self, numbers: Collection[int], **marks: bool) -> "ClusterTable":
        clusters = [replace(each, **marks) if each.number in numbers else each for each in self.clusters]  # type: ignore[arg-type]
        return replace(self, clusters=tuple(clusters))

    def with_arrivals(self, images: Mapping[int, int]) -> "ClusterTable":
        """`images` is keyed by each of the newest task's parts."""
        arrivals = [
            (cluster.number, sum(images.get(part, 0) for part in cluster.parts))
            for cluster in self.clusters
            if images.keys() & set(cluster.parts)
        ]
        return replace(self, arrivals=tuple(arrivals))

    def resized(self, gains: Mapping[int, int]) -> "ClusterTable":
        """`gains` are in images, by cluster number, and may be negative."""
        clusters = [
            cluster
            if cluster.images is None
            else replace(cluster, images=max(0, cluster.images + gains.get(cluster.number, 0)))
            for cluster in self.clusters
        ]
        return replace(self, clusters=tuple(clusters))

    def find(self, label: str) -> Cluster | None:
        """The cluster with this name, or this `cluster N`."""
        exact = [cluster for cluster in self.clusters if cluster.name == label.strip()]
        alike = [
            cluster
            for cluster in self.clusters
            if folded(label) in (folded(cluster.label), f"cluster {cluster.number}")
        ]
        return next(iter(exact + alike), None)

    def with_cluster(self, cluster: Cluster) -> "ClusterTable":
        """In the place of the one with its number, or as a new one."""
        by_number = {other.number: other for other in (*self.clusters, cluster)}
        return replace(self, clusters=tuple(by_number.values()), issued=max(self.issued, cluster.number + 1))

    def without(self, numbers: Collection[int]) -> "ClusterTable":
        return replace(self, clusters=tuple(cluster for cluster in self.clusters if cluster.number not in numbers))

    def to_record(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_record(cls, record: Any) -> "ClusterTable":
        return TypeAdapter(cls).validate_python(record)


def total_images(counts: Sequence[int | None]) -> int | None:
    """None if any of them was not recorded."""
    recorded = [count for count in counts if count is not None]
    return sum(recorded) if len(recorded) == len(counts) else None


def folded(name: str) -> str:
    """Equal for names that a person, or a Mac's file system, takes for the same."""
    return unicodedata.normalize("NFC", name.strip().casefold())
