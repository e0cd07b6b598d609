"""Tasks whose kinds may be known ones, for a method that trains.

It must know its count beforehand. Its parts are joined afterwards, by their remoteness.
"""

import logging
from collections.abc import Sequence

import torch

from fbcc.assigners.base import Assigner, Homes, KnownCluster, Scores
from fbcc.clustering import joining
from fbcc.clustering.joining import Rule
from fbcc.clustering.partition import MOST_IMAGES
from fbcc.data.batches import TaskInputs
from fbcc.methods.base import Method

log = logging.getLogger(__name__)


def all_new(parts: Sequence[int], known: Sequence[KnownCluster]) -> Homes:
    """A new cluster for each part."""
    return {part: column for column, part in enumerate(parts, len(known))}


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
