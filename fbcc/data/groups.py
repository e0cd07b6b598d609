"""Which images make each task. A *group* is a set of images that is capped and split as one.

It is a class where classes are dealt to tasks, and one class's part of a task where the data names its tasks.
"""

import logging
import unicodedata
from typing import NamedTuple

import numpy as np

from fbcc.basics.errors import BadInput
from fbcc.basics.wording import format_count
from fbcc.config.keys import did_you_mean
from fbcc.data.columns import MISSING
from fbcc.data.datasets import RawDataset
from fbcc.data.settings import DataSettings
from fbcc.data.stream import Recurrence

log = logging.getLogger(__name__)


class TaskPlan(NamedTuple):
    groups: list[int]
    labels: list[int]
    """The classes that it scores. It is empty for unlabelled data."""
    clusters: int
    recurrence: Recurrence | None = None


def find_groups(source: RawDataset, settings: DataSettings) -> np.ndarray:
    """Return each image's group. An image that no stream can take has a negative one."""
    groups = source.labels
    if source.tasks is not None and (settings.tasks == "column" or not settings.labelled):
        groups = source.tasks * (len(source.classes) + 1) + source.labels + 1
    is_unused = source.is_test & (settings.holdout != "test" and not settings.train_on_test)
    return np.where(is_unused, MISSING, groups)


def plan_tasks(source: RawDataset, settings: DataSettings) -> list[TaskPlan]:
    if not settings.labelled:
        return _plan_unlabelled(source, settings)
    plans = _follow_column(source, settings) if settings.tasks == "column" else _deal_classes(source, settings)
    if len(labels := {label for plan in plans for label in plan.labels}) < 2:
        raise BadInput(
            f"this stream has only one class, {source.classes[labels.pop()]!r}, so any clustering would score 100. "
            "For unlabelled data, give data.clusters=K or data.clusters=auto with data.path=[...]"
        )
    return plans


def _plan_unlabelled(source: RawDataset, settings: DataSettings) -> list[TaskPlan]:
    count = int(np.asarray(source.tasks).max()) + 1
    if settings.clusters == "auto":
        return [TaskPlan([task], [], 1, Recurrence()) for task in range(count)]
    clusters = settings.clusters if isinstance(settings.clusters, list) else [settings.clusters or 1] * count
    if len(clusters) != count:
        raise BadInput(f"data.clusters has {len(clusters)} entries for {format_count(count, 'task')}")
    return [TaskPlan([task], [], size) for task, size in enumerate(clusters)]


def _follow_column(source: RawDataset, settings: DataSettings) -> list[TaskPlan]:
    """Plan the tasks that the data names. Their unlabelled images train too."""
    if source.tasks is None:
        raise BadInput("data.tasks=column, but this data has no column or array called `task`")
    groups, plans, seen = find_groups(source, settings), [], set[int]()
    for task in np.unique(source.tasks):
        is_member = (source.tasks == task) & (groups != MISSING)
        labels = sorted(set(source.labels[is_member].tolist()) - {MISSING})
        if not labels:
            raise BadInput(f"task {task + 1} has no labelled image. To use no labels at all, give data.clusters")
        recurrence = Recurrence(len(set(labels) - seen), len(labels))
        plans.append(TaskPlan(np.unique(groups[is_member]).tolist(), labels, len(labels), recurrence))
        seen.update(labels)
    if settings.clusters == "auto":
        return [plan._replace(recurrence=Recurrence()) for plan in plans]
    recurs = sum(plan.clusters for plan in plans) > len(seen)
    return plans if recurs else [plan._replace(recurrence=None) for plan in plans]


def _deal_classes(source: RawDataset, settings: DataSettings) -> list[TaskPlan]:
    if unlabelled := int((source.labels == MISSING).sum()):
        log.warning(
            "Left out %s without a label, because classes decide the tasks. With a `task` column they would train",
            format_count(unlabelled, "image"),
        )
    plans = []
    for labels in _assign_classes(settings, source.classes):
        recurrence = Recurrence(None if settings.clusters == "auto" else len(labels))
        plans.append(TaskPlan(labels, labels, len(labels), recurrence if settings.kinds_recur else None))
    return plans


def _assign_classes(settings: DataSettings, names: list[str]) -> list[list[int]]:
    """Return the labels of each task's new classes."""
    order = list(range(len(names)))
    if settings.class_order == "shuffled" or (settings.draw_changes_order and settings.draw is not None):
        settings.make_rng("class order").shuffle(order)
    if isinstance(settings.tasks, int):
        if settings.tasks > len(names):
            raise BadInput(f"data.tasks={settings.tasks} is more than the data's {len(names)} classes")
        return [task.tolist() for task in np.array_split(order, settings.tasks)]

    label = {unicodedata.normalize("NFC", name): index for index, name in enumerate(names)}
    if not any(map(str.isdecimal, names)):  # Otherwise a number that is no class would silently mean another.
        label |= {str(index): index for index in order}
    assert isinstance(settings.tasks, list)
    classes: list[list[int]] = []
    for task in settings.tasks:
        if isinstance(task, int):
            if task > len(order):
                raise BadInput(f"data.tasks={settings.tasks} needs more than the data's {len(names)} classes")
            classes.append(order[:task])
            del order[:task]
            continue
        for name in task:
            if (name := unicodedata.normalize("NFC", name)) not in label:
                raise BadInput(f"data.tasks names the class {name!r}, which the data lacks.{did_you_mean(name, names)}")
            if label[name] not in order:
                raise BadInput(f"data.tasks names the class {name!r} twice; tasks share no class")
            order.remove(label[name])
        classes.append([label[name] for name in task])
    return classes
