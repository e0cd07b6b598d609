"""Which of a task's groups are known kinds, which are new, and which are too rare to tell.

Each function returns every group's home: a known cluster's place, a place past those for a new one, or None.
"""

from typing import NamedTuple

import torch
from torch import Tensor

REACH = 0.7
"""Loose groups, such as all birds, must be let join across wider gaps than tight ones, such as one shop's apples."""
LEAST_OF_SPREAD, LEAST_OF_WHOLE = 0.2, 0.05
"""But never across less than this share of a group's spread, or of that of all the images together."""
BY_CHANCE = 0.3
"""Neighbours are grouped for being alike, so a group strays from its kind by this many spreads over its size."""
ENOUGH_FOR_A_SPREAD = 30
FAMILIAR, SIBLING = 0.7, 0.85
"""Of a known cluster's radius, and of a new one's. A median image lies at 0.5, or further if its kind was split."""


class Rule(NamedTuple):
    new: int | None
    """How many clusters must be new. If that is given, fineness does not matter."""
    fineness: float
    smallest: int


def by_means(sums: Tensor, sizes: Tensor, known: int, rule: Rule) -> list[int | None]:
    """From the sums of unit features of the `known` clusters and then of the groups.

    The most alike two are joined until none are alike enough. Known clusters never join each other.
    """
    sums, sizes = sums.double().clone(), sizes.double().clone()
    root, alive = list(range(len(sums))), list(range(len(sums)))
    # Joining widens the groups. If the limit followed that, each join would invite the next.
    judged = slice(known if sizes[known:].sum() >= ENOUGH_FOR_A_SPREAD else 0, None)
    spread = _spread(sums[judged], sizes[judged])
    whole = _spread(sums.sum(dim=0, keepdim=True), sizes.sum(dim=0, keepdim=True))
    limit = max(REACH * spread**2, LEAST_OF_SPREAD * spread, LEAST_OF_WHOLE * whole) / rule.fineness
    while len(alive) > max(1, known + (rule.new or 0)):
        gaps = _gaps(sums[alive], sizes[alive], spread).fill_diagonal_(torch.inf)
        gaps[:known, :known] = torch.inf
        large = int((sizes[alive[known:]] >= rule.smallest).sum())
        if gaps.min() > limit if rule.new is None else large == rule.new > 0:
            break
        kept, joined = sorted(alive[place] for place in divmod(int(gaps.argmin()), len(alive)))
        sums[kept], sizes[kept] = sums[kept] + sums[joined], sizes[kept] + sizes[joined]
        root = [kept if each == joined else each for each in root]
        alive.remove(joined)

    by_size = sorted(alive[known:], key=lambda group: -sizes[group])
    large = sum(bool(sizes[group] >= rule.smallest) for group in by_size)
    places = [*range(known), *by_size[: max(large, not known) if rule.new is None else rule.new]]
    return [places.index(each) if each in places else None for each in root[known:]]


def _gaps(sums: Tensor, sizes: Tensor, spread: Tensor) -> Tensor:
    """One less the mean cosine between two groups' images, over that within each. Near 0 for samples of one kind.

    A lone image has no cosine within, and takes the usual one.
    """
    means = sums / sizes.clamp_min(1)[:, None]
    within = (sums.square().sum(dim=1) - sizes) / (sizes * (sizes - 1)).clamp_min(1)
    within = within.where(sizes > 1, 1 - spread).clamp_min(1e-3)
    chance = BY_CHANCE * spread / sizes.clamp_min(3)
    return 1 - means @ means.T / (within[:, None] * within).sqrt() - chance - chance[:, None]


def _spread(sums: Tensor, sizes: Tensor) -> Tensor:
    """The mean squared distance from an image to the middle of its group."""
    scatter = sizes - sums.square().sum(dim=1) / sizes.clamp_min(1)
    return (scatter.sum() / (sizes - 1).clamp_min(0).sum().clamp_min(1)).clamp_min(1e-5)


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
