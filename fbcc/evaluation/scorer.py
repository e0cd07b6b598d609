"""Turning the clusters that images were given into one row of each protocol's score matrix."""

from collections.abc import Sequence
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from fbcc.data.stream import Sample
from fbcc.evaluation.folds import TaskScore, average, get_folds
from fbcc.evaluation.label_free import agreement, coherence
from fbcc.evaluation.metrics import ari, mark_correct, nmi
from fbcc.evaluation.predictions import Pair, encode, pack
from fbcc.model.model import Model


class ScoreRow(TypedDict):
    tasks: list[float]
    overall: dict[str, float]
    predictions: NotRequired[str]
    """The packed predictions. Only a protocol that uses labels has them."""
    without_folds: NotRequired[str]
    """The encoded (tasks, folds) scores without each fold. Releases before 0.4 kept none."""
    images: NotRequired[int]


class Assignment(NamedTuple):
    """The cluster of each of one task's images."""

    task_known: np.ndarray
    """The best of the task's clusters, numbered within the task."""
    task_unknown: np.ndarray
    """The best of all the model's clusters."""


class Scorer:
    def __init__(self, samples: Sequence[Sample], columns: Sequence[np.ndarray], *, counts_folds: bool = True):
        """Score each task's sample, given its `columns` among the clusters. Predictions may count each fold apart."""
        self.samples, self.columns, self.counts_folds = samples, columns, counts_folds
        self.labels = [sample.labels for sample in samples if sample.labels is not None]
        self.folds = list(map(get_folds, samples))

    def score_clusters(self, assignments: Sequence[Assignment]) -> dict[str, ScoreRow]:
        rows = {}
        if self.labels:
            known, unknown = zip(*assignments, strict=True)
            rows["known"] = self.score_within_tasks(known)
            rows["per_task"] = self.score_within_tasks(unknown)
            rows["global"] = self._score_across_tasks(unknown)
        return rows | {"label_free": self._score_label_free(assignments)}

    def score_classes(self, model: Model, assignments: Sequence[Assignment]) -> dict[str, ScoreRow]:
        """Score a supervised method. Its clusters are classes, so nothing is matched."""
        classes = np.array([cluster.parts[0] for cluster in model.table.clusters])
        by_protocol: dict[str, list[Pair]] = {"class_il": [], "task_il": []}
        for assigned, labels, task_columns in zip(assignments, self.labels, self.columns, strict=True):
            by_protocol["class_il"].append((classes[assigned.task_unknown], labels))
            by_protocol["task_il"].append((classes[task_columns[assigned.task_known]], labels))
        return {
            protocol: self._score_accuracy([predicted == truth for predicted, truth in pairs], pairs, self.folds)
            for protocol, pairs in by_protocol.items()
        }

    def score_within_tasks(self, clusters: Sequence[np.ndarray]) -> ScoreRow:
        pairs = list(zip(clusters, self.labels, strict=True))
        row = self._score_accuracy([mark_correct(*pair) for pair in pairs], pairs, self.folds)
        return _add_agreement(row, pairs)

    def _score_across_tasks(self, clusters: Sequence[np.ndarray]) -> ScoreRow:
        pair = np.concatenate(clusters), np.concatenate(self.labels)
        correct = np.split(mark_correct(*pair), np.cumsum([len(task) for task in self.labels])[:-1])
        return _add_agreement(self._score_accuracy(correct, [pair], [np.concatenate(self.folds)]), [pair])

    def _score_accuracy(self, correct: list[np.ndarray], pairs: Sequence[Pair], folds: list[np.ndarray]) -> ScoreRow:
        """Score each task's `correct` images. `pairs` and `folds` describe the sets that were matched."""
        row = self._make_row("acc", list(map(average, correct, self.folds)))
        row["predictions"] = pack(pairs, folds if self.counts_folds else ())
        return row

    def _score_label_free(self, assignments: Sequence[Assignment]) -> ScoreRow:
        """Score coherence times task recall. An image's task is known without labels, so the recall is exact."""
        recalls, coherences = [], []
        for assigned, sample, task_columns in zip(assignments, self.samples, self.columns, strict=True):
            recalls.append(average(np.isin(assigned.task_unknown, task_columns), get_folds(sample)))
            coherences.append(coherence(sample, assigned.task_known, len(task_columns)))
        products = [
            TaskScore(first.value * second.value, first.without_folds * second.without_folds)
            for first, second in zip(recalls, coherences, strict=True)
        ]
        row = self._make_row("score", products)
        row["overall"] |= {"coherence": _average_tasks(coherences), "task_recall": _average_tasks(recalls)}
        return row

    def score_label_free_across_tasks(self, assignments: Sequence[Assignment]) -> ScoreRow:
        """Score look-alikes among all tasks together. Where kinds recur, an image need not stay in its task."""
        return self._make_row("score", agreement(self.samples, [assigned.task_unknown for assigned in assignments]))

    def _make_row(self, measure: str, by_task: Sequence[TaskScore]) -> ScoreRow:
        return ScoreRow(
            tasks=[score.value for score in by_task],
            overall={measure: _average_tasks(by_task)},
            without_folds=encode(np.stack([score.without_folds for score in by_task]), "<f4"),
            images=sum(map(len, self.folds)),
        )


def _average_tasks(scores: Sequence[TaskScore]) -> float:
    return float(np.mean([score.value for score in scores]))


def _add_agreement(row: ScoreRow, pairs: Sequence[Pair]) -> ScoreRow:
    for name, measure in (("nmi", nmi), ("ari", ari)):
        row["overall"][name] = float(np.mean([measure(*pair) for pair in pairs]))
    return row
