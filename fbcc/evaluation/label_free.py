"""A score for clusters that needs no labels: do look-alike images share a cluster, in the task they came from?"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from fbcc.clustering.neighbours import modularity, nearest_neighbours
from fbcc.data.batches import chunks

MOST_IMAGES = 1000
THUMBNAIL = 16


def thumbnails(images: Tensor) -> Tensor:
    return adaptive_avg_pool2d(images, min(THUMBNAIL, images.shape[-1])).flatten(1)


def coherence(images: np.ndarray, assigned: np.ndarray, clusters: int) -> float:
    """How much more often than chance an image shares its cluster with its nearest neighbours, from 0 to 1.

    Neighbours are found among thumbnails, not a model's features, so that no model can grade itself.
    """
    rows = np.unique(np.linspace(0, len(images) - 1, MOST_IMAGES).astype(int))
    points = torch.cat([thumbnails(chunk) for chunk in chunks(images[rows], torch.device("cpu"))])
    neighbours = nearest_neighbours(points - points.mean(dim=0))
    return max(0.0, modularity(neighbours, torch.from_numpy(assigned[rows]), clusters))
