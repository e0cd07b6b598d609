"""Choosing the images on which to find a large task's clusters, so that a rare class is not lost.

A random sample holds too few of a class that is one in a thousand. So every image is compared with the sample. Those
that it covers badly, but that lie close to one another, are what it missed. Time grows linearly with the images.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from fbcc.clustering.partition import MAX_SAMPLE_SIZE

MAX_ADDED, ROUNDS = MAX_SAMPLE_SIZE // 5, 10
CHUNK_SIZE = 8192
ENOUGH_IMAGES = 16
"""A class with this many images in the sample needs no more. An image's *reach* is its distance to that many."""
MAX_OUTLIERS, OUTLIER_NEIGHBOURS = 20_000, 4
MAX_NEIGHBOUR_RATIO = 0.7
"""An outlier was missed if its nearest other outliers lie within this share of its reach, in squared distances."""


def choose_covering_sample(embed: Callable[[Tensor], Tensor], count: int, generator: torch.Generator) -> Tensor:
    """Return up to MAX_SAMPLE_SIZE sorted positions among `count`. `embed` gives the unit features at any positions."""
    import faiss

    def embed_to_numpy(positions: Tensor) -> np.ndarray:
        return embed(positions).cpu().numpy()

    order = torch.randperm(count, generator=generator)
    sample = order[: MAX_SAMPLE_SIZE - MAX_ADDED].sort().values
    rest = order[MAX_SAMPLE_SIZE - MAX_ADDED :].sort().values
    sample_features = embed_to_numpy(sample)
    sample_reach = faiss.knn(sample_features, sample_features, ENOUGH_IMAGES + 1)[0][:, -1]

    reach, isolation = np.empty((2, len(rest)), np.float32)
    for start in range(0, len(rest), CHUNK_SIZE):
        chunk = slice(start, start + CHUNK_SIZE)
        distances, neighbours = faiss.knn(embed_to_numpy(rest[chunk]), sample_features, ENOUGH_IMAGES)
        reach[chunk] = distances[:, -1]
        # Relative to its neighbours' own reach, because some classes are far looser than others.
        isolation[chunk] = distances[:, -1] / (sample_reach[neighbours].min(axis=1) + 1e-6)

    outliers = np.sort(np.argsort(-isolation)[:MAX_OUTLIERS])
    is_missed = _find_missed(embed_to_numpy(rest[outliers]), reach[outliers])
    return torch.cat([sample, rest[outliers[is_missed]]]).sort().values


def _find_missed(outliers: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Choose outliers, the worst covered first. Each round covers their classes, so that none crowds out another."""
    import faiss

    neighbour_distances = faiss.knn(outliers, outliers, OUTLIER_NEIGHBOURS + 1)[0][:, -1]
    is_chosen = np.zeros(len(outliers), bool)
    for _ in range(ROUNDS):
        ratios = np.where(is_chosen, np.inf, neighbour_distances / (reach + 1e-6))
        worst = np.argsort(ratios, kind="stable")[: MAX_ADDED // ROUNDS]
        worst = worst[ratios[worst] < MAX_NEIGHBOUR_RATIO]
        if not len(worst):
            break
        is_chosen[worst] = True
        reach = np.minimum(reach, faiss.knn(outliers, outliers[is_chosen], ENOUGH_IMAGES)[0][:, -1])
    return is_chosen
