"""Giving images their clusters, a few at a time."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fbcc.data.batches import chunk_length
from fbcc.data.inputs import each_image
from fbcc.methods.base import Method


class Prediction(NamedTuple):
    task: int
    """From 1."""
    cluster: int
    """From 0, and unique across tasks."""
    confidence: float
    remoteness: float | None
    """Distance to that cluster in units of its radius. None if the model keeps no densities."""
    unfamiliar: bool | None
    """Outside every cluster's radius."""


def batches(method: Method, entries: list[Any], skip_damaged: bool = False) -> Iterator[tuple[list[int], Tensor]]:
    """The readable entries' indices and images, on the model's device."""
    images = each_image(entries, method.shape, skip_damaged)
    while batch := dict(itertools.islice(images, chunk_length(method.shape.size))):
        yield list(batch), torch.tensor(np.stack(list(batch.values())), device=method.device) / 255


@torch.no_grad()
def predict(method: Method, images: Iterable[Tensor], task: int | None = None) -> list[Prediction]:
    """With a `task`, only its clusters are chosen from."""
    task_of = np.repeat(range(1, method.task + 1), method.clusters)
    columns = method.columns(task) if task else slice(0, None)
    found = []
    for batch in images:
        scores, remoteness = method.assess(batch)
        confidences, clusters = scores[:, columns].softmax(dim=1).max(dim=1)
        for row, (cluster, confidence) in enumerate(
            zip((clusters + columns.start).tolist(), confidences.tolist(), strict=True)
        ):
            distances = None if remoteness is None else remoteness[row].tolist()
            own, outside = (distances[cluster], min(distances) > 1) if distances else (None, None)
            found.append(Prediction(int(task_of[cluster]), cluster, confidence, own, outside))
    return found


def predict_entries(method: Method, entries: list[Any], skip_damaged: bool = False) -> dict[int, Prediction]:
    """By index in `entries`; a skipped file has none."""
    found: dict[int, Prediction] = {}
    for indices, images in batches(method, entries, skip_damaged):
        found.update(zip(indices, predict(method, [images]), strict=True))
    return found
