"""Giving images their clusters, a few at a time."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fbcc.assigners.gaussians import SharedGaussians
from fbcc.data.batches import chunk_length, chunks
from fbcc.data.entries import each_image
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
    second: int | None = None
    """The likeliest other cluster."""


def batches(model: Model, entries: list[Any], skip_damaged: bool = False) -> Iterator[tuple[list[int], Tensor]]:
    """The readable entries' indices and images, on the model's device."""
    images = each_image(entries, model.shape, skip_damaged)
    while batch := dict(itertools.islice(images, chunk_length(model.shape.size))):
        yield list(batch), torch.tensor(np.stack(list(batch.values())), device=model.device) / 255


@torch.no_grad()
def predict(model: Model, images: Iterable[Tensor], just_learned: bool = False) -> list[Prediction]:
    """Images that were `just_learned` choose among the clusters that their task made or joined.

    Their confidence is, where the model can tell, what it would be had it not seen them.
    """
    among, found = model.columns_of(model.task) if just_learned else list(range(len(model.table.clusters))), []
    for batch in images:
        scores, remoteness = model(batch)
        chosen = [among[place] for place in scores[:, among].argmax(dim=1).tolist()]
        if just_learned and isinstance(model.assigner, SharedGaussians):
            scores = model(batch, model.assigner.left_out).log_scores
        confidences = scores.softmax(dim=1)[range(len(chosen)), chosen].tolist()
        likeliest = scores.topk(min(2, scores.shape[1]), dim=1).indices.tolist()
        for row, (column, confidence) in enumerate(zip(chosen, confidences, strict=True)):
            cluster, distances = model.table.clusters[column], None if remoteness is None else remoteness[row].tolist()
            own, outside = (distances[column], min(distances) > 1) if distances else (None, None)
            second = next((model.table.clusters[other].number for other in likeliest[row] if other != column), None)
            found.append(Prediction(cluster.task, cluster.number, confidence, own, outside, second))
    return found


def predict_entries(model: Model, entries: list[Any], skip_damaged: bool = False) -> dict[int, Prediction]:
    """By index in `entries`; a skipped file has none."""
    found: dict[int, Prediction] = {}
    for indices, images in batches(model, entries, skip_damaged):
        found.update(zip(indices, predict(model, [images]), strict=True))
    return found


def answers(model: Model, predictions: Iterable[Prediction]) -> Iterator[dict[str, Any]]:
    """As a user gets them, in a table or over HTTP. A cluster without a name has an empty one."""
    names, supervised = {each.number: each.name or "" for each in model.table.clusters}, bool(model.classes)
    for each in predictions:
        answer: dict[str, Any] = {"task": each.task, "cluster": each.cluster, "confidence": each.confidence}
        answer["unfamiliar"] = each.unfamiliar
        yield answer | ({"class": names[each.cluster]} if supervised else {}) | {"name": names[each.cluster]}


def predict_pixels(model: Model, images: Sequence[np.ndarray]) -> list[Prediction]:
    """For images that already have the model's shape."""
    return predict(model, chunks(np.stack(images), model.device)) if images else []
