"""Judging a clustering without true labels, by whether it keeps nearest neighbours together."""

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize

NEIGHBOURS = 10
THUMBNAIL_SIZE = 16
QUERIES_PER_CHUNK = 1024  # So that memory grows with N, not with its square.


def shrink_to_thumbnails(images: Tensor) -> Tensor:
    """Return a description of images that no model had a hand in."""
    return adaptive_avg_pool2d(images, min(THUMBNAIL_SIZE, images.shape[-1])).flatten(1)


def nearest_neighbours(points: Tensor, count: int | None = None) -> Tensor:
    """Return the positions of each point's `count` nearest others, by cosine. By default, up to NEIGHBOURS."""
    directions = normalize(points, dim=1)
    count = count or min(NEIGHBOURS, max(1, len(points) // 5))
    chunks = []
    for start in range(0, len(directions), QUERIES_PER_CHUNK):
        similarities = directions[start : start + QUERIES_PER_CHUNK] @ directions.T
        similarities.diagonal(start).fill_(-torch.inf)
        chunks.append(similarities.topk(count, dim=1).indices)
    return torch.cat(chunks)


def find_neighbours_among(points: Tensor, positions: Tensor, candidates: Tensor, count: int) -> Tensor:
    """Return the (N, `count`) positions of each point's nearest `candidates`, by cosine.

    `positions` has each point's own position among the candidates, which is passed over, or -1.
    """
    similarities = normalize(points, dim=1) @ normalize(candidates, dim=1).T
    is_itself = positions[:, None] == torch.arange(len(candidates), device=points.device)
    return similarities.masked_fill(is_itself, -torch.inf).topk(count, dim=1).indices


def modularity(neighbours: Tensor, labels: Tensor, clusters: int) -> float:
    """Return the share of neighbours in the same cluster, less that expected by chance (Newman and Girvan, 2004).

    It is scaled so that equal clusters that separate no neighbours score 1. Everything in one cluster scores 0.
    """
    if clusters == 1:
        return 1.0
    neighbour_labels = labels[neighbours]
    together = (neighbour_labels == labels[:, None]).float().mean()
    shares = labels.bincount(minlength=clusters) / len(labels)
    neighbour_shares = neighbour_labels.flatten().bincount(minlength=clusters) / neighbour_labels.numel()
    by_chance = shares @ neighbour_shares
    return float((together - by_chance) / (1 - 1 / clusters))
