"""Judging a clustering without labels, by whether it keeps nearest neighbours together."""

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize

NEIGHBOURS = 10
THUMBNAIL = 16
ROWS_AT_ONCE = 1024  # So that memory grows with N, not with its square.


def thumbnails(images: Tensor) -> Tensor:
    """A description of images that no model had a hand in."""
    return adaptive_avg_pool2d(images, min(THUMBNAIL, images.shape[-1])).flatten(1)


def nearest_neighbours(points: Tensor, count: int | None = None) -> Tensor:
    """(N, `count` or up to NEIGHBOURS) rows of each point's nearest others, by cosine."""
    unit = normalize(points, dim=1)
    count = count or min(NEIGHBOURS, max(1, len(points) // 5))
    found = []
    for start in range(0, len(unit), ROWS_AT_ONCE):
        similarities = unit[start : start + ROWS_AT_ONCE] @ unit.T
        similarities.diagonal(start).fill_(-torch.inf)
        found.append(similarities.topk(count, dim=1).indices)
    return torch.cat(found)


def neighbours_among(points: Tensor, own_places: Tensor, candidates: Tensor, count: int) -> Tensor:
    """(N, `count`) places of each point's nearest `candidates`, by cosine. It passes over its own place, if not -1."""
    similarities = normalize(points, dim=1) @ normalize(candidates, dim=1).T
    is_itself = own_places[:, None] == torch.arange(len(candidates), device=points.device)
    return similarities.masked_fill(is_itself, -torch.inf).topk(count, dim=1).indices


def modularity(neighbours: Tensor, assigned: Tensor, clusters: int) -> float:
    """The share of neighbours in the same cluster, less the share expected by chance (Newman and Girvan, 2004).

    Scaled so that equal clusters that part no neighbours score 1. Everything in one cluster scores 0.
    """
    if clusters == 1:
        return 1.0
    theirs = assigned[neighbours]
    together = (theirs == assigned[:, None]).float().mean()
    by_chance = (
        assigned.bincount(minlength=clusters)
        / len(assigned)
        @ (theirs.flatten().bincount(minlength=clusters) / theirs.numel())
    )
    return float((together - by_chance) / (1 - 1 / clusters))
