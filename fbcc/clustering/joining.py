"""Deciding which of a task's parts join a known cluster, which start a new one, and which are too rare to tell."""

from typing import NamedTuple

import torch
from torch import Tensor

MAX_KNOWN_REMOTENESS, MAX_NEW_REMOTENESS = 0.7, 0.85
"""The remoteness within which a part's median image joins a known cluster, and a new one.

A cluster's own median image lies at 0.5, or further if its class was split.
"""


class JoiningRule(NamedTuple):
    """The settings for a task whose classes may be known ones."""

    new_clusters: int | None
    """The number of clusters that must be new. If that is given, `fineness` does not matter."""
    fineness: float
    min_size: int
    """The fewest images that get a new cluster."""


def choose_destinations(to_known: Tensor, to_parts: Tensor, sizes: Tensor, rule: JoiningRule) -> list[int | None]:
    """Return each part's destination: a known cluster's index, a later index for a new cluster, or None.

    `to_known` and `to_parts` have the remoteness of each part's median image from each known cluster and each part.
    """
    known_count = to_known.shape[1]
    novelty = to_known.amin(dim=1) if known_count else sizes.float()
    destinations: list[int | None] = [None] * len(sizes)
    first_parts: list[int] = []  # The part that started each new cluster.
    for part in (sizes if rule.new_clusters is None else novelty).argsort(descending=True).tolist():
        to_new = to_parts[part, first_parts]
        remoteness = torch.cat([to_known[part] / MAX_KNOWN_REMOTENESS, to_new / MAX_NEW_REMOTENESS])
        if rule.new_clusters is None:
            is_new = not len(remoteness) or float(remoteness.min()) > 1 / rule.fineness
        else:
            is_new = len(first_parts) < rule.new_clusters
        if not is_new:
            destinations[part] = int(remoteness.argmin())
        elif rule.new_clusters or sizes[part] >= rule.min_size or not len(remoteness):
            destinations[part] = known_count + len(first_parts)
            first_parts.append(part)
    return destinations
