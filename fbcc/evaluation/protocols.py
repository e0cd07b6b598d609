"""One row of each score matrix: every task seen so far, under each protocol. docs/scores.md defines them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NotRequired, TypedDict

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from fbcc.basics import seeds
from fbcc.clustering.neighbours import nearest_neighbours
from fbcc.clustering.partition import spectral_partition
from fbcc.data.inputs import iter_chunks
from fbcc.data.stream import Sample, Task
from fbcc.evaluation.collapse import describe_collapses
from fbcc.evaluation.metrics import mark_correct
from fbcc.evaluation.predictions import encode
from fbcc.evaluation.scorer import Assignment, Scorer, ScoreRow
from fbcc.model.model import Model


class Evaluation(TypedDict):
    rows: dict[str, ScoreRow]
    newest_task: dict[str, float]
    """Each network's accuracy on the task just learned."""
    warnings: list[str]
    clusters: NotRequired[dict[str, str]]
    """The encoded number of each image's cluster, by the prefix of its subset. Only a run's last task has them."""
    sizes: NotRequired[str]
    """The encoded numbers of the clusters, followed by the count of each one's images. Release 0.5 added them."""


@torch.no_grad()
def evaluate(
    model: Model, trained: Sequence[Task], device: torch.device, *, spectral: bool, is_last: bool = True
) -> Evaluation:
    """Score the model on its newest tasks, which are `trained`, under every protocol."""
    tasks = [task for trained_task in trained for task in trained_task.scored_tasks]
    cluster_counts = [task.clusters for task in tasks]
    columns = [np.array(model.get_cluster_indices(model.task - age)) for age in reversed(range(len(trained)))]
    if trained[0].joined:
        columns = np.split(columns[0], np.cumsum(cluster_counts)[:-1])
    is_supervised = bool(tasks[0].classes)
    needs_order = trained[0].joined and not is_supervised
    column_order = _order_clusters_by_task(model, tasks, device) if needs_order else slice(None)

    def predict(images: Tensor) -> dict[str, Tensor]:
        """Return each assigner's scores, by the prefix of its protocols' names."""
        others = {f"{name}/": model(images, assigner).log_scores for name, assigner in model.beside.items()}
        return {"": model(images).log_scores[:, column_order]} | others

    all_numbers = torch.tensor([cluster.number for cluster in model.table.clusters], device=device)
    numbers = all_numbers[column_order].cpu().numpy()
    evaluation = Evaluation(rows={}, newest_task={}, warnings=[])
    subsets = {"": [task.scored for task in tasks], "reserved/": [task.reserved for task in tasks if task.reserved]}
    for subset, samples in subsets.items():
        if not samples:
            continue
        by_task = [_assign(predict, *pair, device) for pair in zip(samples, columns, strict=False)]
        scorer = Scorer(samples, columns, counts_folds=is_last)
        for assigner in by_task[0]:
            assignments = [task[assigner] for task in by_task]
            rows = scorer.score_classes(model, assignments) if is_supervised else {}
            rows |= scorer.score_clusters(assignments)
            if trained[0].recurrence:
                rows["label_free"] = scorer.score_label_free_across_tasks(assignments)
            evaluation["rows"] |= {subset + assigner + protocol: row for protocol, row in rows.items()}
        if spectral and scorer.labels:
            pairs = zip(samples, cluster_counts, strict=True)
            clusters = [_cluster_spectrally(model, sample, count, device) for sample, count in pairs]
            evaluation["rows"][f"{subset}spectral"] = scorer.score_within_tasks(clusters)
        chosen = np.concatenate([task[""].task_unknown for task in by_task])
        if is_last:
            evaluation.setdefault("clusters", {})[subset] = encode(numbers[chosen])
        if not subset:
            evaluation["sizes"] = encode(np.stack([numbers, np.bincount(chosen, minlength=len(numbers))]))
        if not subset and not trained[0].recurrence:
            within_tasks = [task[""].task_known for task in by_task]
            evaluation["warnings"] = describe_collapses(within_tasks, cluster_counts, scorer.labels)

    newest = tasks[-1].scored
    if newest.labels is not None:
        for name, assignment in _assign(model.score_by_network, newest, slice(None), device).items():
            evaluation["newest_task"][name] = float(mark_correct(assignment.task_known, newest.labels).mean())
    return evaluation


def _order_clusters_by_task(model: Model, tasks: Sequence[Task], device: torch.device) -> Tensor:
    """Order an offline method's clusters so that each task gets those that hold most of its training images."""
    counts = []
    for task in tasks:
        labels = torch.cat([model(images).log_scores.argmax(dim=1) for images in iter_chunks(task.inputs, device)])
        counts += [labels.bincount(minlength=len(model.table.clusters)).cpu().numpy()] * task.clusters
    return torch.tensor(linear_sum_assignment(counts, maximize=True)[1], device=device)


def _cluster_spectrally(model: Model, sample: Sample, clusters: int, device: torch.device) -> np.ndarray:
    features = torch.cat([model.embed(images).cpu() for images in iter_chunks(sample.inputs, device)])
    # Files arrive class by class, and among equally near neighbours the order would decide.
    order = torch.randperm(len(features), generator=seeds.generator(0, "spectral"))
    assigned = spectral_partition(nearest_neighbours(features[order]), clusters, seed=0)[order.argsort()].tolist()
    # Nothing but luck can tell copies of one image apart, so they all get the first one's label.
    first_labels: dict[int, int] = {}
    hashes = [hash(image.tobytes()) for image in sample.inputs]
    return np.array([first_labels.setdefault(key, label) for key, label in zip(hashes, assigned, strict=True)])


def _assign(
    predict: Callable[[Tensor], dict[str, Tensor]],
    sample: Sample,
    task_columns: np.ndarray | slice,
    device: torch.device,
) -> dict[str, Assignment]:
    choices = defaultdict(list)
    for images in iter_chunks(sample.inputs, device):
        for name, scores in predict(images).items():
            choices[name].append(torch.stack([scores[:, task_columns].argmax(dim=1), scores.argmax(dim=1)]))
    return {name: Assignment(*torch.cat(batches, dim=1).cpu().numpy()) for name, batches in choices.items()}
