"""Which of a task's groups are known kinds, which are new, and which are too rare to tell.

A group's home is a known cluster's place, a place past those for a new one, or None.
"""

from typing import NamedTuple

import torch
from torch import Tensor

FAMILIAR, SIBLING = 0.7, 0.85
"""Of a known cluster's radius, and of a new one's. A median image lies at 0.5, or further if its kind was split."""


class Rule(NamedTuple):
    new: int | None
    """How many clusters must be new. If that is given, fineness does not matter."""
    fineness: float
    smallest: int


def by_remoteness(to_known: Tensor, to_groups: Tensor, sizes: Tensor, rule: Rule) -> list[int | None]:
    """From how remote each group's median image is from each known cluster, and from each group, in their radii."""
    known, homes = to_known.shape[1], dict[int, int | None]()
    strangeness = to_known.amin(dim=1) if known else sizes.float()
    founders: list[int] = []
    for group in (sizes if rule.new is None else strangeness).argsort(descending=True).tolist():
        remoteness = torch.cat([to_known[group] / FAMILIAR, to_groups[group, founders] / SIBLING])
        if rule.new is None:
            strange = not len(remoteness) or float(remoteness.min()) > 1 / rule.fineness
        else:
            strange = len(founders) < rule.new
        if not strange:
            homes[group] = int(remoteness.argmin())
        elif rule.new or sizes[group] >= rule.smallest or not len(remoteness):
            homes[group] = known + len(founders)
            founders.append(group)
    return [homes.get(group) for group in range(len(sizes))]
