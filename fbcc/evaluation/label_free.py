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

MAX_IMAGES = 1000
NEIGHBOURS = 3


def subsample_indices(count: int) -> np.ndarray:
    """Return the indices of up to MAX_IMAGES of `count` images, evenly spread."""
    return np.unique(np.linspace(0, count - 1, MAX_IMAGES).astype(int))


def coherence(sample: Sample, assigned: np.ndarray, clusters: int) -> float:
    """Measure how much more often than chance an image shares its cluster with its nearest neighbours, from 0 to 1.

    Neighbours are found among thumbnails wherever there were pixels, so that all methods are judged alike.
    """
    indices = subsample_indices(len(assigned))
    thumbnails = sample.thumbnails
    points = _to_points(sample.inputs[indices]) if thumbnails is None else torch.tensor(thumbnails[indices])
    neighbours = nearest_neighbours(points - points.mean(dim=0))
    return max(0.0, modularity(neighbours, torch.from_numpy(assigned[indices]), clusters))


def agreement(inputs: Sequence[np.ndarray], assigned: Sequence[np.ndarray]) -> list[float]:
    """Measure how often each task's images share a cluster with their nearest neighbours in all tasks, from 0 to 1.

    Each such pair counts for as much as it is unlikely by chance. So one cluster for everything scores 0, and so does
    one for each image.
    """
    indices = [subsample_indices(len(task)) for task in inputs]
    points = torch.cat([_to_points(task[kept]) for task, kept in zip(inputs, indices, strict=True)])
    labels = torch.from_numpy(np.concatenate([task[kept] for task, kept in zip(assigned, indices, strict=True)]))
    neighbours = nearest_neighbours(points - points.mean(dim=0), min(NEIGHBOURS, max(1, len(points) - 1)))
    surprise = -(labels.bincount()[labels] / len(labels)).log() / math.log(max(2, len(labels)))
    gains = (labels[neighbours] == labels[:, None]).float().mean(dim=1) * surprise
    return [float(task.mean()) for task in gains.split([len(kept) for kept in indices])]


def _to_points(inputs: np.ndarray) -> torch.Tensor:
    """Return the points among which neighbours are sought: normalised rows, or the thumbnails of pixels."""
    return normalize(torch.tensor(inputs), dim=1) if are_rows(inputs) else torch.from_numpy(compute_thumbnails(inputs))
