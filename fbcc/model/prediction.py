"""Giving images their clusters, a few at a time."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fbcc.data.batches import chunk_length
from fbcc.data.inputs import each_image
from fbcc.model.model import Model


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


def batches(model: Model, entries: list[Any], skip_damaged: bool = False) -> Iterator[tuple[list[int], Tensor]]:
    """The readable entries' indices and images, on the model's device."""
    images = each_image(entries, model.shape, skip_damaged)
    while batch := dict(itertools.islice(images, chunk_length(model.shape.size))):
        yield list(batch), torch.tensor(np.stack(list(batch.values())), device=model.device) / 255


@torch.no_grad()
def predict(model: Model, images: Iterable[Tensor], task: int | None = None) -> list[Prediction]:
    """With a `task`, only the clusters that it made or joined are chosen from. Confidence is always among all."""
    among, found = model.columns_of(task) if task else list(range(len(model.table.clusters))), []
    for batch in images:
        scores, remoteness = model(batch)
        chosen = [among[place] for place in scores[:, among].argmax(dim=1).tolist()]
        confidences = scores.softmax(dim=1)[range(len(chosen)), chosen].tolist()
        for row, (column, confidence) in enumerate(zip(chosen, confidences, strict=True)):
            cluster, distances = model.table.clusters[column], None if remoteness is None else remoteness[row].tolist()
            own, outside = (distances[column], min(distances) > 1) if distances else (None, None)
            found.append(Prediction(cluster.task, cluster.number, confidence, own, outside))
    return found


def predict_entries(model: Model, entries: list[Any], skip_damaged: bool = False) -> dict[int, Prediction]:
    """By index in `entries`; a skipped file has none."""
    found: dict[int, Prediction] = {}
    for indices, images in batches(model, entries, skip_damaged):
        found.update(zip(indices, predict(model, [images]), strict=True))
    return found
