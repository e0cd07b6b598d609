"""A score for clusters that needs no labels: do look-alike images share a cluster, in the task they came from?

Look-alikes are never sought among features that were trained, so that no model can grade itself.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch.nn.functional import normalize

from fbcc.clustering.neighbours import modularity, nearest_neighbours
from fbcc.data.inputs import are_rows
from fbcc.data.stream import Sample, compute_thumbnails
from fbcc.evaluation.folds import TaskScore, average_pairs_without_folds, get_folds

MAX_IMAGES = 1000
NEIGHBOURS = 3


def subsample_indices(count: int) -> np.ndarray:
    """Return the indices of up to MAX_IMAGES of `count` images, evenly spread."""
    return np.unique(np.linspace(0, count - 1, MAX_IMAGES).astype(int))


def coherence(sample: Sample, assigned: np.ndarray, clusters: int) -> TaskScore:
    """Measure how much more often than chance an image shares its cluster with its nearest neighbours, from 0 to 1.

    Neighbours are found among thumbnails wherever there were pixels, so that all methods are judged alike.
    """
    indices = subsample_indices(len(assigned))
    thumbnails = sample.thumbnails
    points = _to_points(sample.inputs[indices]) if thumbnails is None else torch.tensor(thumbnails[indices])
    neighbours = nearest_neighbours(points - points.mean(dim=0))
    labels = torch.from_numpy(assigned[indices])
    score = modularity(neighbours, labels, clusters)
    together = (labels[neighbours] == labels[:, None]).numpy()
    changes = average_pairs_without_folds(together, neighbours.numpy(), get_folds(sample)[indices]) - together.mean()
    return TaskScore(max(0.0, score), (score + changes * clusters / max(1, clusters - 1)).clip(0))


def agreement(samples: Sequence[Sample], assigned: Sequence[np.ndarray]) -> list[TaskScore]:
    """Measure how often each task's images share a cluster with their nearest neighbours in all tasks, from 0 to 1.

    Each such pair counts for as much as it is unlikely by chance. So one cluster for everything scores 0, and so does
    one for each image.
    """
    indices = [subsample_indices(len(task)) for task in assigned]
    points = torch.cat([_to_points(task.inputs[kept]) for task, kept in zip(samples, indices, strict=True)])
    folds = np.concatenate([get_folds(task)[kept] for task, kept in zip(samples, indices, strict=True)])
    labels = torch.from_numpy(np.concatenate([task[kept] for task, kept in zip(assigned, indices, strict=True)]))
    neighbours = nearest_neighbours(points - points.mean(dim=0), min(NEIGHBOURS, max(1, len(points) - 1)))
    surprise = -(labels.bincount()[labels] / len(labels)).log() / math.log(max(2, len(labels)))
    together = (labels[neighbours] == labels[:, None]).float()
    gains, gains_by_pair = together.mean(dim=1) * surprise, (together * surprise[:, None]).numpy()
    tasks = [slice(*ends) for ends in pairwise(np.cumsum([0, *map(len, indices)]))]
    return [
        TaskScore(
            float(gains[task].mean()), average_pairs_without_folds(gains_by_pair, neighbours.numpy(), folds, task)
        )
        for task in tasks
    ]


def _to_points(inputs: np.ndarray) -> torch.Tensor:
    """Return the points among which neighbours are sought: normalised rows, or the thumbnails of pixels."""
    return normalize(torch.tensor(inputs), dim=1) if are_rows(inputs) else torch.from_numpy(compute_thumbnails(inputs))
