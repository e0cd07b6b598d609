"""Giving inputs their clusters."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from fbcc.assigners.base import Scores
from fbcc.data.inputs import iter_chunks
from fbcc.model.model import Model


class Prediction(NamedTuple):
    task: int
    """The task that brought the cluster, from 1."""
    cluster: int
    """The cluster's number, from 0 and unique across tasks."""
    confidence: float
    remoteness: float | None
    """The distance to that cluster in units of its radius. None if the model keeps no densities."""
    unfamiliar: bool | None
    """Whether the input lies outside every cluster's radius."""
    second: int | None = None
    """The likeliest other cluster."""


@torch.no_grad()
def predict_inputs(model: Model, inputs: np.ndarray) -> list[Prediction]:
    """Predict for the method's inputs, which are rows if the model has a backbone."""
    by_chunk = (to_predictions(model, model(chunk)) for chunk in iter_chunks(inputs, model.device))
    return [prediction for predictions in by_chunk for prediction in predictions]


def predict_arrays(model: Model, arrays: Sequence[np.ndarray]) -> list[Prediction]:
    """Predict for images or embeddings that already have the model's shape."""
    return predict_inputs(model, model.prepare_inputs(np.stack(arrays))) if arrays else []


@torch.no_grad()
def predict_just_learned(model: Model, inputs: np.ndarray) -> list[Prediction]:
    """Predict for the newest task's own inputs, which choose among the clusters that it made or joined.

    Their confidence is, where the model can tell, what it would be had it not seen them.
    """
    task_indices = model.get_cluster_indices(model.task)
    predictions = []
    for chunk in iter_chunks(inputs, model.device):
        scores, remoteness = model(chunk)
        indices = [task_indices[choice] for choice in scores[:, task_indices].argmax(dim=1).tolist()]
        unseen_scores = model(chunk, model.assigner.score_as_unseen).log_scores
        predictions += to_predictions(model, Scores(unseen_scores, remoteness), indices)
    return predictions


def to_predictions(model: Model, scores: Scores, indices: Sequence[int] | None = None) -> list[Prediction]:
    """Give each input its likeliest cluster, unless `indices` gives it another."""
    clusters = model.table.clusters
    log_scores, remoteness = scores
    indices = indices or log_scores.argmax(dim=1).tolist()
    confidences = log_scores.softmax(dim=1)[range(len(indices)), indices].tolist()
    likeliest = log_scores.topk(min(2, len(clusters)), dim=1).indices.tolist()
    predictions = []
    for row, index in enumerate(indices):
        distance, unfamiliar = None, None
        if remoteness is not None:
            distances = remoteness[row].tolist()
            distance, unfamiliar = distances[index], min(distances) > 1
        second = next((clusters[other].number for other in likeliest[row] if other != index), None)
        cluster = clusters[index]
        predictions.append(Prediction(cluster.task, cluster.number, confidences[row], distance, unfamiliar, second))
    return predictions


def to_answers(model: Model, predictions: Iterable[Prediction]) -> Iterator[dict[str, Any]]:
    """Yield predictions as a user gets them, in a table or over HTTP. A cluster without a name has an empty one."""
    names = {cluster.number: cluster.name or "" for cluster in model.table.clusters}
    name_keys = ("class", "name") if model.classes else ("name",)
    for prediction in predictions:
        answer = {key: getattr(prediction, key) for key in ("task", "cluster", "confidence", "unfamiliar")}
        yield answer | dict.fromkeys(name_keys, names[prediction.cluster])
