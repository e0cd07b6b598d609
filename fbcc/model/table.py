"""The table of which parts make each cluster. It is plain data, so changing it needs no image."""

import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import zip_longest
from typing import Any

from pydantic import TypeAdapter

from fbcc.assigners.base import Destinations, Moves, Part

LOOK_ALIKES = dict.fromkeys("‐‑‒–−", "-") | dict.fromkeys("‘’ʼ", "'") | dict.fromkeys("“”", '"')


@dataclass(frozen=True)
class Cluster:
    number: int
    """The number that a user sees, from 0. It never changes, and is never given to another cluster."""
    task: int
    """The task that brought the cluster, from 1."""
    parts: tuple[int, ...]
    name: str | None = None
    images: int | None = None
    """The number of training images that chose the cluster, if that was recorded."""
    curated: bool = False
    """Whether a user merged, split or corrected the cluster."""
    counted: bool = False
    """Whether the cluster was made to meet a count that a user gave."""

    @property
    def is_edited(self) -> bool:
        return self.curated or self.name is not None

    @property
    def label(self) -> str:
        return self.name or f"cluster {self.number}"


@dataclass(frozen=True)
class ClusterTable:
    """A model's clusters. A cluster's index in `clusters` is its column in the model's scores."""

    clusters: tuple[Cluster, ...] = ()
    issued: int = 0
    """The count of cluster numbers that have been given out."""
    arrivals: tuple[tuple[int, int], ...] = ()
    """The (cluster number, images) of each cluster that the newest task made or joined."""
    moves: tuple[tuple[int, int | None, int], ...] = ()
    """The earlier images that the last regrouping moved, as (old cluster number, new number or None, images)."""
    temperature: float = 1.0
    """The divisor of the scores that calibrates confidence."""

    def get_task_clusters(self, task: int) -> list[Cluster]:
        """Return the clusters that the task brought."""
        return [cluster for cluster in self.clusters if cluster.task == task]

    @property
    def index_by_part(self) -> dict[int, int]:
        """The index of each part's cluster. A part that is in no cluster is left out."""
        return {part: index for index, cluster in enumerate(self.clusters) for part in cluster.parts}

    def with_destinations(
        self,
        destinations: Destinations,
        parts: Sequence[Part],
        task: int,
        names: Sequence[str] = (),
        *,
        old_parts: Sequence[Part] = (),
        moves: Moves = (),
    ) -> "ClusterTable":
        """Return the table with parts moved to their destinations, images and all. A cluster without parts goes.

        The new clusters belong to `task`, and take the `names` in order. `old_parts` has the parts as they were, if
        any has been fitted again.
        """
        old_parts = old_parts or parts
        count = max((index + 1 for index in destinations.values() if index is not None), default=0)
        new_numbers = range(self.issued, self.issued + count - len(self.clusters))
        new = [Cluster(number, task, (), name, images=0) for number, name in zip_longest(new_numbers, names)]
        clusters = []
        for index, cluster in enumerate([*self.clusters, *new]):
            leaving = [part for part in cluster.parts if destinations.get(part, index) != index]
            staying = [part for part in cluster.parts if part not in leaving]
            coming = [part for part in destinations if destinations[part] == index and part not in cluster.parts]
            refitted = [part for part in staying if parts[part] != old_parts[part]]
            with_gains = sum_image_counts([cluster.images, *(parts[part].images for part in (*coming, *refitted))])
            losses = sum_image_counts([old_parts[part].images for part in (*leaving, *refitted)])
            images = None if with_gains is None or losses is None else max(0, with_gains - losses)
            if staying or coming:
                clusters.append(replace(cluster, parts=(*staying, *coming), images=images))
        numbers = [cluster.number for cluster in [*self.clusters, *new]]
        by_number = tuple((numbers[old], None if to is None else numbers[to], images) for old, to, images in moves)
        return replace(self, clusters=tuple(clusters), issued=self.issued + len(new), moves=by_number)

    def with_flags(self, numbers: Collection[int], **flags: Any) -> "ClusterTable":
        """Return the table with `curated` or `counted` set in the clusters that have these numbers."""
        clusters = [replace(cluster, **flags) if cluster.number in numbers else cluster for cluster in self.clusters]
        return replace(self, clusters=tuple(clusters))

    def with_arrivals(self, images_by_part: Mapping[int, int]) -> "ClusterTable":
        """Return the table with `arrivals` summed from the newest task's images in each of its parts."""
        arrivals = [
            (cluster.number, sum(images_by_part.get(part, 0) for part in cluster.parts))
            for cluster in self.clusters
            if images_by_part.keys() & set(cluster.parts)
        ]
        return replace(self, arrivals=tuple(arrivals))

    def with_added_images(self, gains: Mapping[int, int]) -> "ClusterTable":
        """Return the table with the `gains` added to the sizes. They are by cluster number, and may be negative."""
        clusters = [
            cluster
            if cluster.images is None
            else replace(cluster, images=max(0, cluster.images + gains.get(cluster.number, 0)))
            for cluster in self.clusters
        ]
        return replace(self, clusters=tuple(clusters))

    def find(self, label: str) -> Cluster | None:
        """Return the cluster with this name, or this `cluster N`."""
        exact = [cluster for cluster in self.clusters if cluster.name == label.strip()]
        alike = [
            cluster
            for cluster in self.clusters
            if normalise_name(label) in (normalise_name(cluster.label), f"cluster {cluster.number}")
        ]
        return next(iter(exact + alike), None)

    def with_cluster(self, cluster: Cluster) -> "ClusterTable":
        """Return the table with the cluster in place of the one that has its number, or as a new one."""
        by_number = {other.number: other for other in (*self.clusters, cluster)}
        return replace(self, clusters=tuple(by_number.values()), issued=max(self.issued, cluster.number + 1))

    def without_clusters(self, numbers: Collection[int]) -> "ClusterTable":
        return replace(self, clusters=tuple(cluster for cluster in self.clusters if cluster.number not in numbers))

    def to_record(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_record(cls, record: Any) -> "ClusterTable":
        return TypeAdapter(cls).validate_python(record)


def sum_image_counts(counts: Sequence[int | None]) -> int | None:
    """Return the sum, or None if any count was not recorded."""
    recorded = [count for count in counts if count is not None]
    return sum(recorded) if len(recorded) == len(counts) else None


def normalise_name(name: str) -> str:
    """Return a form that is equal for names that a person, or a Mac's file system, takes for the same."""
    return unicodedata.normalize("NFC", " ".join("".join(map(fold_character, name)).split()))


def fold_character(character: str) -> str:
    """Return what a character counts as in a name. An invisible one counts as nothing."""
    if character.isspace():
        return " "
    if unicodedata.category(character) == "Cf":
        return ""
    return LOOK_ALIKES.get(character, character.casefold())
