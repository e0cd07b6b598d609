"""Choosing the images on which to find a large task's clusters, so that a rare kind is not lost.

A random sample holds too few of a kind that is one in a thousand. So every image is compared with the sample. Those
that it covers badly, but that lie close to one another, are what it missed. Time grows linearly with the images.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from fbcc.clustering.partition import MOST_IMAGES

ADDED, ROUNDS = MOST_IMAGES // 5, 10
AT_ONCE = 8192
ENOUGH = 16
"""A kind with this many images in the sample needs no more."""
MOST_SUSPECTS, COMPANIONS = 20_000, 4
CLOSER = 0.7
"""A missed image has its companions within this share of the squared distance that it has to the sample."""


def covering_rows(features_of: Callable[[Tensor], Tensor], count: int, randomness: torch.Generator) -> Tensor:
    """Up to MOST_IMAGES sorted rows. `features_of` gives the (rows, D) unit features of any rows."""
    import faiss

    def features(rows: Tensor) -> np.ndarray:
        return features_of(rows).cpu().numpy()

    order = torch.randperm(count, generator=randomness)
    sampled, others = order[: MOST_IMAGES - ADDED].sort().values, order[MOST_IMAGES - ADDED :].sort().values
    sample = features(sampled)
    usual_reach = faiss.knn(sample, sample, ENOUGH + 1)[0][:, -1]

    reach, isolation = np.empty((2, len(others)), np.float32)
    for start in range(0, len(others), AT_ONCE):
        distances, neighbours = faiss.knn(features(others[here := slice(start, start + AT_ONCE)]), sample, ENOUGH)
        # Against its neighbours' own reach, because some kinds are far looser than others.
        reach[here], isolation[here] = distances[:, -1], distances[:, -1] / (usual_reach[neighbours].min(axis=1) + 1e-6)

    suspects = np.sort(np.argsort(-isolation)[:MOST_SUSPECTS])
    missed = _missed(features(others[suspects]), reach[suspects])
    return torch.cat([sampled, others[suspects[missed]]]).sort().values


def _missed(suspects: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """The worst covered first. Each round covers their kinds, so that one rare kind cannot crowd out another."""
    import faiss

    companions, taken = faiss.knn(suspects, suspects, COMPANIONS + 1)[0][:, -1], np.zeros(len(suspects), bool)
    for _ in range(ROUNDS):
        closeness = np.where(taken, np.inf, companions / (reach + 1e-6))
        worst = np.argsort(closeness, kind="stable")[: ADDED // ROUNDS]
        if not len(worst := worst[closeness[worst] < CLOSER]):
            break
        taken[worst] = True
        reach = np.minimum(reach, faiss.knn(suspects, suspects[taken], ENOUGH)[0][:, -1])
    return taken
