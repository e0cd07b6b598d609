"""Choosing destinations for a task's parts after the fit, for a method that trains.

Such a method must know its count beforehand. If the task's classes may be known ones, its parts then join the known
clusters or each other, by their remoteness.
"""

import logging
from collections.abc import Sequence

import torch

from fbcc.assigners.base import Assigner, Destinations, KnownCluster
from fbcc.clustering.joining import JoiningRule, choose_destinations
from fbcc.clustering.partition import MAX_SAMPLE_SIZE
from fbcc.data.batches import TaskInputs
from fbcc.methods.base import Method

log = logging.getLogger(__name__)


def place_parts(
    method: Method, assigner: Assigner, inputs: TaskInputs, known: Sequence[KnownCluster], rule: JoiningRule | None
) -> Destinations:
    """Give each of the task's parts a new cluster, or with a `rule`, place them by their remoteness."""
    task_parts = assigner.get_task_parts(method.task)
    all_new = {part: index for index, part in enumerate(task_parts, len(known))}
    if rule is None:
        return all_new
    sample = inputs.sample_indices(MAX_SAMPLE_SIZE)
    scores = [assigner(method, chunk) for chunk in inputs.iter_chunks_at(sample)]
    remoteness_chunks = [chunk for chunk in map(assigner.get_joining_remoteness, scores) if chunk is not None]
    if not remoteness_chunks:
        if known:
            name = method.settings.name
            log.warning("%s cannot tell a known kind with this assignment, so every cluster is new", name)
        return all_new

    remoteness = torch.cat(remoteness_chunks).cpu()
    labels = torch.cat([chunk.log_scores[:, task_parts] for chunk in scores]).argmax(dim=1).cpu()
    sizes = labels.bincount(minlength=len(task_parts))
    by_part = [remoteness[labels == label] if size else remoteness for label, size in enumerate(sizes)]
    medians = torch.stack([part_remoteness.median(dim=0).values for part_remoteness in by_part])
    to_known = torch.zeros(len(task_parts), len(known))
    for index, cluster in enumerate(known):
        to_known[:, index] = medians[:, list(cluster.parts)].amin(dim=1)
    destinations = choose_destinations(to_known, medians[:, task_parts], sizes, rule)
    return dict(zip(task_parts, destinations, strict=True))
