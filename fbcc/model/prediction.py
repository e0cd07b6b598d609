"""Giving inputs their clusters."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from fbcc.assigners.base import Scores
from fbcc.data.inputs import chunks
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


@torch.no_grad()
def predict_inputs(model: Model, inputs: np.ndarray) -> list[Prediction]:
    """For what the method takes: rows, if the model has a backbone."""
    return [prediction for chunk in chunks(inputs, model.device) for prediction in from_scores(model, model(chunk))]


def predict_given(model: Model, given: Sequence[np.ndarray]) -> list[Prediction]:
    """For images or embeddings that already have the model's shape."""
    return predict_inputs(model, model.inputs_of(np.stack(given))) if given else []


@torch.no_grad()
def predict_just_learned(model: Model, inputs: np.ndarray) -> list[Prediction]:
    """For the newest task's own inputs. They choose among the clusters that it made or joined.

    Their confidence is, where the model can tell, what it would be had it not seen them.
    """
    among, predictions = model.columns_of(model.task), []
    for chunk in chunks(inputs, model.device):
        scores, remoteness = model(chunk)
        columns = [among[place] for place in scores[:, among].argmax(dim=1).tolist()]
        modest_scores = model(chunk, model.assigner.as_if_unseen).log_scores
        predictions += from_scores(model, Scores(modest_scores, remoteness), columns)
    return predictions


def from_scores(model: Model, scores: Scores, columns: Sequence[int] | None = None) -> list[Prediction]:
    """Each input gets its likeliest cluster, unless `columns` gives it another."""
    clusters, (log_scores, remoteness) = model.table.clusters, scores
    columns = columns or log_scores.argmax(dim=1).tolist()
    confidences = log_scores.softmax(dim=1)[range(len(columns)), columns].tolist()
    likeliest = log_scores.topk(min(2, len(clusters)), dim=1).indices.tolist()
    predictions = []
    for row, column in enumerate(columns):
        distance, unfamiliar = None, None
        if remoteness is not None:
            distances = remoteness[row].tolist()
            distance, unfamiliar = distances[column], min(distances) > 1
        second = next((clusters[other].number for other in likeliest[row] if other != column), None)
        cluster = clusters[column]
        predictions.append(Prediction(cluster.task, cluster.number, confidences[row], distance, unfamiliar, second))
    return predictions


def answers(model: Model, predictions: Iterable[Prediction]) -> Iterator[dict[str, Any]]:
    """Predictions as a user gets them, in a table or over HTTP. A cluster without a name has an empty one."""
    names = {cluster.number: cluster.name or "" for cluster in model.table.clusters}
    name_columns = ("class", "name") if model.classes else ("name",)
    for prediction in predictions:
        answer = {key: getattr(prediction, key) for key in ("task", "cluster", "confidence", "unfamiliar")}
        yield answer | dict.fromkeys(name_columns, names[prediction.cluster])
