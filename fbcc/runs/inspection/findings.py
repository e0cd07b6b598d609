"""What a run's history and predictions show: its confusions, its clusters' sizes, and its forgetting."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fbcc.evaluation.collapse import mark_collapsed
from fbcc.evaluation.predictions import decode
from fbcc.runs import predictions_file
from fbcc.runs.inspection.confusions import Confusion, Group, ScoredImage, find_confusions, group_images
from fbcc.training.events import Event, TaskDone
from fbcc.training.summary import summarise

MAIN_PROTOCOLS = ("class_il", "task_il", "global", "known", "label_free")
MIN_DROP = 0.005
"""The smallest fall of a task's score that counts as forgetting."""


class ClusterSize(NamedTuple):
    cluster: int
    images: int
    task: int | None
    """The task that brought it, if the run recorded sizes."""
    is_collapsed: bool
    collapsed_in: int | None
    """The task since which it has held almost no image, if the run recorded sizes."""


class Drop(NamedTuple):
    """What one task's score lost between its best and the end."""

    protocol: str
    task: int
    lost: float
    worst_task: int
    """The later task whose learning cost it most."""
    lost_then: float


@dataclass(frozen=True)
class Findings:
    scores: dict[str, dict[str, Any]]
    """The scores of the two main protocols."""
    images: list[ScoredImage]
    """The scored images. Only a run that finished under release 0.4 or later has them."""
    groups: list[Group]
    confusions: list[Confusion]
    clusters: list[ClusterSize]
    drops: list[Drop]
    """The tasks that were forgotten, the worst first."""

    @classmethod
    def collect(cls, folder: Path, history: Sequence[Event]) -> "Findings":
        tasks = [event for event in history if isinstance(event, TaskDone)]
        all_scores = summarise(history)["scores"] if tasks else {}
        protocols = [name for name in MAIN_PROTOCOLS if name in all_scores][:2]
        scores = {name: all_scores[name] for name in protocols}
        images = _read_images(folder)
        groups = group_images(images)
        drops = [drop for name in protocols for drop in find_drops(name, scores[name]["matrix"])]
        drops.sort(key=lambda drop: -drop.lost)
        return cls(scores, images, groups, find_confusions(groups), _measure_clusters(tasks, images), drops)

    def summarise(self) -> dict[str, Any]:
        """Return the findings as `fbcc inspect --json` prints them."""
        merged = [
            {"cluster": groups[0].cluster, "classes": {group.label: group.share for group in groups}}
            for kind, groups, _ in self.confusions
            if kind == "merged"
        ]
        split = [
            {"class": groups[0].label, "clusters": {group.cluster: group.share for group in groups}}
            for kind, groups, _ in self.confusions
            if kind == "split"
        ]
        clusters, forgetting = ([entry._asdict() for entry in entries] for entries in (self.clusters, self.drops))
        return {"scores": self.scores, "merged": merged, "split": split, "clusters": clusters, "forgetting": forgetting}


def find_drops(protocol: str, matrix: Sequence[Sequence[float]]) -> list[Drop]:
    drops = []
    for index in range(len(matrix) - 1):
        scores = np.array([row[index] for row in matrix[index:]])
        peak = int(scores[:-1].argmax())
        falls = -np.diff(scores[peak:])
        if (lost := float(falls.sum())) >= MIN_DROP:
            worst_task = index + peak + int(falls.argmax()) + 2
            drops.append(Drop(protocol, index + 1, lost, worst_task, float(falls.max())))
    return drops


def _read_images(folder: Path) -> list[ScoredImage]:
    """Read the images behind the run's scores. A search's reserved images stay unseen, so that they can still judge."""
    if not (folder / predictions_file.FILE).exists():
        return []
    columns = predictions_file.read(folder)
    images = list(map(ScoredImage, *(columns[name] for name in ScoredImage._fields)))
    return [image for image, is_reserved in zip(images, columns["reserved"], strict=True) if not is_reserved] or images


def _measure_clusters(tasks: Sequence[TaskDone], images: Sequence[ScoredImage]) -> list[ClusterSize]:
    if not (tasks and all("sizes" in task.evaluation for task in tasks)):
        counts = Counter(image.cluster for image in images)
        sizes = np.array([counts[number] for number in sorted(counts)])
        marks = mark_collapsed(sizes).tolist() if counts else []
        return [ClusterSize(n, counts[n], None, mark, None) for n, mark in zip(sorted(counts), marks, strict=True)]

    brought_by: dict[int, int] = {}
    collapsed_in: dict[int, int] = {}
    for task in tasks:
        numbers, sizes = decode(task.evaluation["sizes"]).reshape(2, -1)
        brought_by = dict.fromkeys(numbers.tolist(), task.task) | brought_by
        collapsed_in = {n: collapsed_in.get(n, task.task) for n in numbers[mark_collapsed(sizes)].tolist()}
    by_number = sorted(zip(numbers.tolist(), sizes.tolist(), strict=True))
    return [ClusterSize(n, size, brought_by[n], n in collapsed_in, collapsed_in.get(n)) for n, size in by_number]
