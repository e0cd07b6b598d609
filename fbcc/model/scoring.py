"""From the scores of parts to the scores of clusters. Shapes: B inputs, P parts, C clusters."""

from collections.abc import Callable, Collection, Sequence

import torch
from torch import Tensor

from fbcc.clustering.gaussians import EMPTY_LOG_SCORE
from fbcc.model.table import ClusterTable

STEEPNESS = 4
"""Where a local part loses, it falls behind by this many times more. Its neighbours then keep their confidence."""


def score_clusters(by_part: Tensor, table: ClusterTable, local_parts: Collection[int]) -> Tensor:
    """Return the (B, C) log-scores. A cluster's parts add up, except for the local ones, of which the best counts."""
    shared = [[part for part in cluster.parts if part not in local_parts] for cluster in table.clusters]
    scores = reduce_parts(by_part, shared, torch.logsumexp)
    if not local_parts:
        return scores
    local = [[part for part in cluster.parts if part in local_parts] for cluster in table.clusters]
    local_scores = reduce_parts(by_part, local, torch.amax)
    best = scores.maximum(local_scores).amax(dim=1, keepdim=True)
    return scores.maximum(local_scores - STEEPNESS * (best - local_scores))


def reduce_parts(by_part: Tensor, groups: Sequence[Sequence[int]], reduce: Callable[[Tensor, int], Tensor]) -> Tensor:
    """Reduce each group of the (B, P) columns to one. An empty group scores as a part without images does."""
    by_group = by_part[:, [parts[0] if parts else 0 for parts in groups]]
    for index, parts in enumerate(groups):
        if len(parts) != 1:
            by_group[:, index] = reduce(by_part[:, list(parts)], 1) if parts else EMPTY_LOG_SCORE
    return by_group
