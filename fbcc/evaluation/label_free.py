"""A score for clusters that needs no labels: do look-alike images share a cluster, in the task they came from?

Look-alikes are never sought among features that were trained, so that no model can grade itself.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.functional import normalize

from fbcc.clustering.neighbours import modularity, nearest_neighbours
from fbcc.data.inputs import are_rows
from fbcc.data.stream import Sample, compute_thumbnails

MOST_IMAGES = 1000
NEAREST = 3


def scored_rows(count: int) -> np.ndarray:
    """Up to MOST_IMAGES, evenly spread."""
    return np.unique(np.linspace(0, count - 1, MOST_IMAGES).astype(int))


def coherence(sample: Sample, assigned: np.ndarray, clusters: int) -> float:
    """How much more often than chance an image shares its cluster with its nearest neighbours, from 0 to 1.

    Neighbours are found among thumbnails wherever there were pixels, so that all methods are judged alike.
    """
    rows = scored_rows(len(assigned))
    points = _points(sample.inputs[rows]) if sample.thumbnails is None else torch.tensor(sample.thumbnails[rows])
    neighbours = nearest_neighbours(points - points.mean(dim=0))
    return max(0.0, modularity(neighbours, torch.from_numpy(assigned[rows]), clusters))


def agreement(inputs: Sequence[np.ndarray], assigned: Sequence[np.ndarray]) -> list[float]:
    """For each task: how often its images share a cluster with their nearest neighbours in all tasks, from 0 to 1.

    Each such pair counts for as much as it is unlikely by chance. So one cluster for everything scores 0, and so does
    one for each image.
    """
    rows = [scored_rows(len(of_task)) for of_task in inputs]
    points = torch.cat([_points(of_task[own]) for of_task, own in zip(inputs, rows, strict=True)])
    chosen = torch.from_numpy(np.concatenate([of_task[own] for of_task, own in zip(assigned, rows, strict=True)]))
    theirs = chosen[nearest_neighbours(points - points.mean(dim=0), min(NEAREST, max(1, len(points) - 1)))]
    surprise = -(chosen.bincount()[chosen] / len(chosen)).log() / math.log(max(2, len(chosen)))
    gains = (theirs == chosen[:, None]).float().mean(dim=1) * surprise
    return [float(task.mean()) for task in gains.split([len(own) for own in rows])]


def _points(inputs: np.ndarray) -> torch.Tensor:
    """Where to look for neighbours: among rows as they are, and among the thumbnails of pixels."""
    return normalize(torch.tensor(inputs), dim=1) if are_rows(inputs) else torch.from_numpy(compute_thumbnails(inputs))
