"""Tasks whose kinds may be known ones: which cluster each of their parts belongs to.

On features that never move, the inputs are split finely and the pieces joined by their means, so no count is needed.
A method that trains must know its count beforehand. Its parts are joined afterwards, by their remoteness.
"""

import logging
from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from fbcc.assigners.base import Assigner, Homes, KnownCluster, Scores
from fbcc.data.batches import TaskInputs
from fbcc.grouping import joining
from fbcc.grouping.communities import communities
from fbcc.grouping.gaussians import Gaussians
from fbcc.grouping.joining import Rule
from fbcc.grouping.partition import MOST_IMAGES, k_means
from fbcc.methods.base import Method

log = logging.getLogger(__name__)


class Corrected(NamedTuple):
    parts: Collection[int]
    """Those that are corrections."""
    taken_by: Tensor
    """(N,) for each input, the correction that is its likeliest part and finds it familiar, or -1."""


class _Kind(NamedTuple):
    column: int
    sum: Tensor
    size: Tensor


def all_new(parts: Sequence[int], known: Sequence[KnownCluster]) -> Homes:
    """A new cluster for each part."""
    return {part: column for column, part in enumerate(parts, len(known))}


def fine_groups(features: Tensor, rule: Rule, seed: int) -> Tensor:
    """Split unit features into more groups than they have kinds."""
    groups = communities(features, seed)
    if rule.new and groups.max() < rule.new:  # Too coarse for the count that was given.
        return k_means(features, min(len(features), 2 * rule.new), seed).unique(return_inverse=True)[1]
    return groups


def split_by_means(
    features: Tensor,
    groups: Tensor,
    density: Gaussians,
    known: Sequence[KnownCluster],
    corrected: Corrected,
    rule: Rule,
) -> tuple[Tensor, list[int | None]]:
    """Join `groups` of unit features into one part for each kind. Returns each one's part, and each part's home."""
    means, sizes = density.means.cpu(), density.sizes.cpu()
    kinds = [
        _Kind(column, sizes[parts] @ means[parts], sizes[parts].sum())
        for column, cluster in enumerate(known)
        for parts in _kinds_in(cluster, corrected.parts)
    ]
    members = one_hot(groups).float()
    group_sums, group_sizes = members.T @ features, members.sum(dim=0)
    # A group that enough corrected images send to their cluster counts as a known kind of it, and so stays there.
    for column, cluster in enumerate(known):
        is_taken = torch.isin(corrected.taken_by, torch.tensor(cluster.parts))
        for group in (is_taken.float() @ members > group_sizes / 2).nonzero()[:, 0]:
            corrections = corrected.taken_by[is_taken & (groups == group)].unique()
            if sizes[corrections].sum() >= rule.smallest:
                kinds.append(_Kind(column, group_sums[group], group_sizes[group]))
    sums = torch.stack([*(kind.sum for kind in kinds), *group_sums])
    counts = torch.stack([*(kind.size for kind in kinds), *group_sizes])
    kind_of_group = joining.by_means(sums, counts, len(kinds), rule)
    column_of_kind = [*(kind.column for kind in kinds), *range(len(known), len(known) + len(kind_of_group))]

    # The groups of one kind make one part. A group too rare to have a kind is a part of its own.
    keys = torch.tensor([-1 - group if kind is None else kind for group, kind in enumerate(kind_of_group)])
    distinct, labels = keys[groups].unique(return_inverse=True)
    return labels, [None if key < 0 else column_of_kind[key] for key in distinct.tolist()]


def _kinds_in(cluster: KnownCluster, corrections: Collection[int]) -> list[list[int]]:
    """The middle of a cluster that a user put together may lie far from all its images, so each part stands alone.

    A correction does not, if there are others. Its few images could draw a whole kind away from that kind's cluster.
    """
    fitted = [[part] for part in cluster.parts if part not in corrections]
    return fitted if cluster.merged and fitted else [list(cluster.parts)]


def homes_by_remoteness(
    method: Method, assigner: Assigner, inputs: TaskInputs, known: Sequence[KnownCluster], rule: Rule
) -> Homes:
    """For the task's fitted parts, from how far their inputs lie from the known clusters and from each other."""
    own = assigner.parts_of(method.task)
    scores: list[Scores] = [assigner(method, chunk) for chunk in inputs.at(inputs.sample(MOST_IMAGES))]
    distances = [chunk for chunk in map(assigner.remoteness_for_joining, scores) if chunk is not None]
    if not distances:
        if known:
            name = method.settings.name
            log.warning("%s cannot tell a known kind with this assignment, so every cluster is new", name)
        return all_new(own, known)

    remoteness = torch.cat(distances).cpu()
    labels = torch.cat([chunk.log_scores[:, own] for chunk in scores]).argmax(dim=1).cpu()
    sizes = labels.bincount(minlength=len(own))
    by_part = [remoteness[labels == label] if size else remoteness for label, size in enumerate(sizes)]
    medians = torch.stack([rows.median(dim=0).values for rows in by_part])
    to_known = torch.zeros(len(own), len(known))
    for column, cluster in enumerate(known):
        to_known[:, column] = medians[:, list(cluster.parts)].amin(dim=1)
    return dict(zip(own, joining.by_remoteness(to_known, medians[:, own], sizes, rule), strict=True))
