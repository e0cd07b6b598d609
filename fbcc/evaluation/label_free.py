"""A score for clusters that needs no labels: do look-alike images share a cluster, in the task they came from?"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from fbcc.assigners.gaussians import SharedGaussians
from fbcc.data.batches import chunks
from fbcc.grouping.neighbours import modularity, nearest_neighbours, thumbnails
from fbcc.model.model import Model

MOST_IMAGES = 1000
NEAREST = 3


def scored_rows(count: int) -> np.ndarray:
    """Up to MOST_IMAGES, evenly spread."""
    return np.unique(np.linspace(0, count - 1, MOST_IMAGES).astype(int))


def coherence(images: np.ndarray, assigned: np.ndarray, clusters: int) -> float:
    """How much more often than chance an image shares its cluster with its nearest neighbours, from 0 to 1.

    Neighbours are found among thumbnails, not a model's features, so that no model can grade itself.
    """
    rows = scored_rows(len(images))
    points = torch.cat([thumbnails(chunk) for chunk in chunks(images[rows], torch.device("cpu"))])
    neighbours = nearest_neighbours(points - points.mean(dim=0))
    return max(0.0, modularity(neighbours, torch.from_numpy(assigned[rows]), clusters))


def describer(model: Model) -> Callable[[Tensor], Tensor]:
    """Where to look for an image's neighbours. Features that never train cannot have been bent to suit the clusters."""
    return model.method.embed if isinstance(model.assigner, SharedGaussians) else thumbnails


def agreement(
    images: Sequence[np.ndarray],
    assigned: Sequence[np.ndarray],
    describe: Callable[[Tensor], Tensor],
    device: torch.device,
) -> list[float]:
    """For each task: how often its images share a cluster with their nearest neighbours in all tasks, from 0 to 1.

    Each such pair counts for as much as it is unlikely by chance. So one cluster for everything scores 0, and so does
    one for each image.
    """
    rows = [scored_rows(len(each)) for each in images]
    points = torch.cat(
        [describe(chunk).cpu() for each, own in zip(images, rows, strict=True) for chunk in chunks(each[own], device)]
    )
    chosen = torch.from_numpy(np.concatenate([each[own] for each, own in zip(assigned, rows, strict=True)]))
    theirs = chosen[nearest_neighbours(points - points.mean(dim=0), min(NEAREST, max(1, len(points) - 1)))]
    surprise = -(chosen.bincount()[chosen] / len(chosen)).log() / math.log(max(2, len(chosen)))
    gains = (theirs == chosen[:, None]).float().mean(dim=1) * surprise
    return [float(task.mean()) for task in gains.split([len(own) for own in rows])]
