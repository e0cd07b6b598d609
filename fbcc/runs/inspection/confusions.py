"""Which classes a run's clusters merge or split."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

NOTABLE_SHARE = 0.25
"""The share of a class's images that makes it part of a cluster. A class is split if that many lie outside its own."""
LISTED_SHARE = 0.1
"""The least of a split class that a cluster must hold to be named."""


class ScoredImage(NamedTuple):
    image: str | int
    """The image's path, or its row's number if it comes from an array."""
    task: int
    label: str | None
    cluster: int


class Group(NamedTuple):
    """The images of one class in one cluster."""

    label: str
    cluster: int
    images: list[str | int]
    share: float
    """The share of the class that they are."""


class Confusion(NamedTuple):
    kind: Literal["merged", "split"]
    groups: list[Group]
    """The classes that share a cluster, or the clusters that share a class. The largest is first."""
    misplaced: int
    """The number of images outside the largest group."""

    def describe(self) -> str:
        first = self.groups[0]
        if self.kind == "merged":
            classes = [f"{group.label} ({group.share:.0%})" for group in self.groups]
            return f"Cluster {first.cluster} merges {', '.join(classes[:-1])} and {classes[-1]}."
        clusters = ", ".join(f"{group.cluster} ({group.share:.0%})" for group in self.groups)
        others = " and others" if sum(group.share for group in self.groups) < 1 - LISTED_SHARE else ""
        return f"{first.label} is split over the clusters {clusters}{others}."


def group_images(images: Sequence[ScoredImage]) -> list[Group]:
    """Return the groups of the images that have labels, largest first."""
    members = defaultdict(list)
    for image in images:
        if image.label is not None:
            members[image.label, image.cluster].append(image.image)
    class_sizes = Counter(image.label for image in images)
    groups = [Group(*key, names, len(names) / class_sizes[key[0]]) for key, names in members.items()]
    return sorted(groups, key=lambda group: (-len(group.images), group.label, group.cluster))


def find_confusions(groups: Sequence[Group]) -> list[Confusion]:
    """Return the merges and splits, with those that misplace the most images first."""
    by_cluster, by_class = defaultdict(list), defaultdict(list)
    for group in groups:
        by_class[group.label].append(group)
        if group.share >= NOTABLE_SHARE:
            by_cluster[group.cluster].append(group)

    confusions = []
    for largest, *others in by_cluster.values():
        if others:
            confusions.append(Confusion("merged", [largest, *others], _count_images(others)))
    for largest, *others in by_class.values():
        if 1 - largest.share >= NOTABLE_SHARE:
            listed = [group for group in others if group.share >= LISTED_SHARE]
            confusions.append(Confusion("split", [largest, *listed], _count_images(others)))
    return sorted(confusions, key=lambda confusion: -confusion.misplaced)


def _count_images(groups: Sequence[Group]) -> int:
    return sum(len(group.images) for group in groups)
