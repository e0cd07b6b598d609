"""One row of each score matrix: every task seen so far, under each protocol. docs/scores.md defines them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from fbcc.basics import seeds
from fbcc.clustering.neighbours import nearest_neighbours
from fbcc.clustering.partition import spectral_partition
from fbcc.data.inputs import chunks
from fbcc.data.stream import Sample, Task
from fbcc.evaluation.label_free import agreement, coherence
from fbcc.evaluation.metrics import ari, matched, nmi
from fbcc.evaluation.predictions import Pair, packed
from fbcc.methods.base import Method
from fbcc.model.model import Model

COLLAPSED_BELOW = 0.1  # of an even share of a task's images


class Row(TypedDict):
    tasks: list[float]
    overall: dict[str, float]
    predictions: NotRequired[str]
    """Packed. Only a protocol that uses labels has them."""


class Evaluation(TypedDict):
    rows: dict[str, Row]
    newest_task: dict[str, float]
    """Each network's accuracy on the task just learned."""
    warnings: list[str]


class Assignment(NamedTuple):
    """The cluster of each of one task's images."""

    task_known: np.ndarray
    """Numbered within the task."""
    task_unknown: np.ndarray


@torch.no_grad()
def evaluate(model: Model, trained: Sequence[Task], device: torch.device, *, spectral: bool) -> Evaluation:
    """`trained` are the model's newest tasks."""
    tasks = [task for whole in trained for task in whole.scored_tasks]
    clusters = [task.clusters for task in tasks]
    columns = [np.array(model.columns_of(model.task - back)) for back in reversed(range(len(trained)))]
    if trained[0].joined:
        columns = np.split(columns[0], np.cumsum(clusters)[:-1])
    named = bool(tasks[0].classes)
    in_task_order = _dealt_to_tasks(model, tasks, device) if trained[0].joined and not named else slice(None)

    def predictions(images: Tensor) -> dict[str, Tensor]:
        others = {f"{name}/": model(images, assigner).log_scores for name, assigner in model.beside.items()}
        return {"": model(images).log_scores[:, in_task_order]} | others

    evaluation = Evaluation(rows={}, newest_task={}, warnings=[])
    subsets = {"": [task.scored for task in tasks], "reserved/": [task.reserved for task in tasks if task.reserved]}
    for subset, samples in subsets.items():
        assigned = [_assign(predictions, sample, own, device) for sample, own in zip(samples, columns, strict=False)]
        for way in assigned[0] if assigned else ():
            chosen = [task[way] for task in assigned]
            rows = (_classified(model, chosen, samples, columns) if named else {}) | score(chosen, samples, columns)
            if trained[0].recurrence:
                rows["label_free"] = _whole_stream(chosen, samples)
            evaluation["rows"] |= {subset + way + protocol: row for protocol, row in rows.items()}
        if spectral and (labels := [sample.labels for sample in samples if sample.labels is not None]):
            afresh = [_spectral(model.method, *pair, device) for pair in zip(samples, clusters, strict=True)]
            evaluation["rows"][f"{subset}spectral"] = _matched_within_tasks(afresh, labels)
        if not subset and not trained[0].recurrence:
            evaluation["warnings"] = collapse_warnings([task[""] for task in assigned], clusters)

    newest = tasks[-1].scored
    if newest.labels is not None:
        for name, assignment in _assign(model.method.by_network, newest, slice(None), device).items():
            evaluation["newest_task"][name] = float(matched(assignment.task_known, newest.labels).mean())
    return evaluation


def _dealt_to_tasks(model: Model, tasks: Sequence[Task], device: torch.device) -> Tensor:
    """An offline method's clusters, ordered so that each task gets those that hold most of its training images."""
    held = []
    for task in tasks:
        chosen = torch.cat([model(images).log_scores.argmax(dim=1) for images in chunks(task.inputs, device)])
        held += [chosen.bincount(minlength=len(model.table.clusters)).cpu().numpy()] * task.clusters
    return torch.tensor(linear_sum_assignment(held, maximize=True)[1], device=device)


def _spectral(method: Method, sample: Sample, clusters: int, device: torch.device) -> np.ndarray:
    features = torch.cat([method.embed(images).cpu() for images in chunks(sample.inputs, device)])
    # Files arrive class by class, and among equally near neighbours the order would decide.
    order = torch.randperm(len(features), generator=seeds.generator(0, "spectral"))
    assigned = spectral_partition(nearest_neighbours(features[order]), clusters, seed=0)[order.argsort()].tolist()
    shared: dict[int, int] = {}  # Nothing but luck can tell copies of one image apart.
    return np.array(
        [shared.setdefault(hash(image.tobytes()), own) for image, own in zip(sample.inputs, assigned, strict=True)]
    )


def _assign(
    predict: Callable[[Tensor], dict[str, Tensor]],
    sample: Sample,
    own_clusters: np.ndarray | slice,
    device: torch.device,
) -> dict[str, Assignment]:
    choices = defaultdict(list)
    for images in chunks(sample.inputs, device):
        for way, scores in predict(images).items():
            choices[way].append(torch.stack([scores[:, own_clusters].argmax(dim=1), scores.argmax(dim=1)]))
    return {way: Assignment(*torch.cat(pieces, dim=1).cpu().numpy()) for way, pieces in choices.items()}


def score(
    assignments: Sequence[Assignment], samples: Sequence[Sample], columns: Sequence[np.ndarray]
) -> dict[str, Row]:
    rows = {}
    if labels := [sample.labels for sample in samples if sample.labels is not None]:
        known, unknown = zip(*assignments, strict=True)
        rows["known"] = _matched_within_tasks(known, labels)
        rows["per_task"] = _matched_within_tasks(unknown, labels)
        rows["global"] = _matched_over_all(unknown, labels)
    return rows | {"label_free": _label_free(assignments, samples, columns)}


def _classified(
    model: Model, assignments: Sequence[Assignment], samples: Sequence[Sample], columns: list[np.ndarray]
) -> dict[str, Row]:
    """A supervised method's clusters are classes, so nothing is matched."""
    label = np.array([cluster.parts[0] for cluster in model.table.clusters])
    by_protocol: dict[str, list[Pair]] = {"class_il": [], "task_il": []}
    for assigned, sample, own in zip(assignments, samples, columns, strict=True):
        assert sample.labels is not None
        by_protocol["class_il"].append((label[assigned.task_unknown], sample.labels))
        by_protocol["task_il"].append((label[own[assigned.task_known]], sample.labels))
    rows = {}
    for protocol, pairs in by_protocol.items():
        accuracies = [float(np.mean(found == truth)) for found, truth in pairs]
        rows[protocol] = Row(tasks=accuracies, overall={"acc": float(np.mean(accuracies))}, predictions=packed(pairs))
    return rows


def _label_free(assignments: Sequence[Assignment], samples: Sequence[Sample], columns: Sequence[np.ndarray]) -> Row:
    """Which task an image came from is known without labels, so the task half of `global` can be checked exactly."""
    recall = np.array(
        [np.isin(assigned.task_unknown, own).mean() for assigned, own in zip(assignments, columns, strict=True)]
    )
    coherent = [
        coherence(sample, assigned.task_known, len(own))
        for sample, assigned, own in zip(samples, assignments, columns, strict=True)
    ]
    overall = {"score": recall * coherent, "coherence": coherent, "task_recall": recall}
    return Row(tasks=(recall * coherent).tolist(), overall={name: float(np.mean(v)) for name, v in overall.items()})


def _whole_stream(assignments: Sequence[Assignment], samples: Sequence[Sample]) -> Row:
    """Where kinds recur, an image need not stay in its task. So look-alikes are sought among all tasks together."""
    by_task = agreement([sample.inputs for sample in samples], [assigned.task_unknown for assigned in assignments])
    return Row(tasks=by_task, overall={"score": float(np.mean(by_task))})


def _matched_within_tasks(clusters: Sequence[np.ndarray], labels: Sequence[np.ndarray]) -> Row:
    pairs = list(zip(clusters, labels, strict=True))
    return _row([matched(*pair) for pair in pairs], pairs)


def _matched_over_all(clusters: Sequence[np.ndarray], labels: Sequence[np.ndarray]) -> Row:
    pair = np.concatenate(clusters), np.concatenate(labels)
    return _row(np.split(matched(*pair), np.cumsum([len(task) for task in labels])[:-1]), [pair])


def _row(right: Sequence[np.ndarray], pairs: Sequence[Pair]) -> Row:
    accuracies = [float(task.mean()) for task in right]
    overall = {
        "acc": accuracies,
        "nmi": [nmi(*pair) for pair in pairs],
        "ari": [ari(*pair) for pair in pairs],
    }
    means = {name: float(np.mean(values)) for name, values in overall.items()}
    return Row(tasks=accuracies, overall=means, predictions=packed(pairs))


def collapse_warnings(assignments: Sequence[Assignment], clusters: Sequence[int]) -> list[str]:
    warnings = []
    for task, (assignment, count) in enumerate(zip(assignments, clusters, strict=True), 1):
        shares = np.bincount(assignment.task_known, minlength=count) / len(assignment.task_known)
        if starved := int((shares < COLLAPSED_BELOW / count).sum()):
            warnings.append(
                f"task {task} has collapsed: {starved} of its {count} clusters hold almost no image, "
                f"and the largest holds {shares.max():.0%}"
            )
    return warnings
