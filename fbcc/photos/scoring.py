"""Scoring a stored model on images that a user brings, with or without their classes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fbcc.basics.errors import BadInput
from fbcc.data.entries import Images, listed, read_batches
from fbcc.data.images import s3
from fbcc.data.images.layouts import by_class
from fbcc.evaluation.label_free import agreement, scored_rows
from fbcc.evaluation.metrics import ari, matched, nmi
from fbcc.model.model import Model
from fbcc.model.prediction import Prediction, predict_inputs
from fbcc.model.table import folded

SCORES = ("acc", "nmi", "ari", "named_right", "label_free", "unfamiliar")


@torch.no_grad()
def evaluate(model: Model, images: Images, labels: Any = None, *, skip_damaged: bool = False) -> dict[str, Any]:
    """Without `labels`, class folders give them. A score that cannot be had is None."""
    entries = listed(images)
    if labels is None and isinstance(images, str | os.PathLike) and not model.takes_embeddings:
        entries, labels = _from_folders(entries, s3.path(images))
    if labels is not None and np.shape(labels) != (len(entries),):
        raise BadInput(f"y needs one label for each of the {len(entries)} images")
    predictions: dict[int, Prediction] = {}
    sampled_rows = set(scored_rows(len(entries)).tolist())
    sampled_inputs: dict[int, np.ndarray] = {}
    for indices, given in read_batches(entries, model.shape, skip_damaged=skip_damaged):
        inputs = model.inputs_of(given)
        predictions.update(zip(indices, predict_inputs(model, inputs), strict=True))
        sampled_inputs |= {
            index: row.copy() for index, row in zip(indices, inputs, strict=True) if index in sampled_rows
        }
    if not sampled_inputs:
        raise BadInput("none of the images can be read")
    sampled_clusters = np.array([predictions[index].cluster for index in sampled_inputs])
    (label_free,) = agreement([np.stack(list(sampled_inputs.values()))], [sampled_clusters])

    flags = [prediction.unfamiliar for prediction in predictions.values() if prediction.unfamiliar is not None]
    scores = dict.fromkeys(SCORES) | {"label_free": label_free, "unfamiliar": float(np.mean(flags)) if flags else None}
    document: dict[str, Any] = {"images": len(predictions), **scores, "classes": []}
    if labels is None:
        return document
    clusters = np.array([prediction.cluster for prediction in predictions.values()])
    return document | _against(model, clusters, np.asarray(labels).astype(str)[list(predictions)])


def _from_folders(files: list[Path], folder: Path) -> tuple[list[Path], Sequence[str] | None]:
    """A test split is taken alone, if there is one."""
    if len({file.parent for file in files}) == 1:
        return files, None
    classes = by_class(files, folder, "To score against classes, put every image in its class's folder")
    kept = {file: name for file, (name, is_test) in classes.items() if is_test}
    kept = kept or {file: name for file, (name, _) in classes.items()}
    return list(kept), list(kept.values())


def _against(model: Model, clusters: np.ndarray, names: np.ndarray) -> dict[str, Any]:
    classes, labels = np.unique(names, return_inverse=True)
    right = matched(clusters, labels)
    given = {cluster.number: folded(cluster.name or "") for cluster in model.table.clusters}
    named = [given[cluster] == folded(name) for cluster, name in zip(clusters, names, strict=True)]
    return {
        "acc": float(right.mean()),
        "nmi": nmi(clusters, labels),
        "ari": ari(clusters, labels),
        "named_right": float(np.mean(named)) if set(given.values()) & set(map(folded, classes)) else None,
        "classes": [
            {"class": name, "images": int(own.sum()), "cluster": int(np.bincount(clusters[own]).argmax())}
            | {"acc": float(right[own].mean())}
            for name, own in ((name, names == name) for name in classes.tolist())
        ],
    }
