"""Scoring a stored model on images that a user brings, with or without their classes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fbcc.basics.errors import BadInput
from fbcc.data.entries import Images, list_entries, read_batches
from fbcc.data.images import s3
from fbcc.data.images.layouts import infer_classes
from fbcc.data.stream import Sample
from fbcc.evaluation.label_free import agreement, subsample_indices
from fbcc.evaluation.metrics import ari, mark_correct, nmi
from fbcc.model.model import Model
from fbcc.model.prediction import Prediction, predict_inputs
from fbcc.model.table import normalise_name

SCORE_NAMES = ("acc", "nmi", "ari", "named_right", "label_free", "unfamiliar")


@torch.no_grad()
def evaluate_model(model: Model, images: Images, labels: Any = None, *, skip_damaged: bool = False) -> dict[str, Any]:
    """Score a model on `images`. Without `labels`, class folders give them. A score that cannot be had is None."""
    entries = list_entries(images)
    if labels is None and isinstance(images, str | os.PathLike) and not model.takes_embeddings:
        entries, labels = _read_folder_labels(entries, s3.parse_path(images))
    if labels is not None and np.shape(labels) != (len(entries),):
        raise BadInput(f"y needs one label for each of the {len(entries)} images")
    predictions: dict[int, Prediction] = {}
    sampled_indices = set(subsample_indices(len(entries)).tolist())
    sampled_inputs: dict[int, np.ndarray] = {}
    for indices, batch in read_batches(entries, model.shape, model.device, skip_damaged=skip_damaged):
        inputs = model.prepare_inputs(batch)
        predictions.update(zip(indices, predict_inputs(model, inputs), strict=True))
        for index, row in zip(indices, inputs, strict=True):
            if index in sampled_indices:
                sampled_inputs[index] = row.copy()
    if not sampled_inputs:
        raise BadInput("none of the images can be read")
    sampled_clusters = np.array([predictions[index].cluster for index in sampled_inputs])
    label_free = agreement([Sample(np.stack(list(sampled_inputs.values())), None)], [sampled_clusters])[0].value

    flags = [prediction.unfamiliar for prediction in predictions.values() if prediction.unfamiliar is not None]
    result: dict[str, Any] = {"images": len(predictions), **dict.fromkeys(SCORE_NAMES), "classes": []}
    result |= {"label_free": label_free, "unfamiliar": float(np.mean(flags)) if flags else None}
    if labels is None:
        return result
    clusters = np.array([prediction.cluster for prediction in predictions.values()])
    class_names = np.asarray(labels).astype(str)[list(predictions)]
    return result | _score_against_classes(model, clusters, class_names)


def _read_folder_labels(files: list[Path], folder: Path) -> tuple[list[Path], Sequence[str] | None]:
    """Return the files to score, and their classes if they lie in class folders. A test split is scored alone."""
    if len({file.parent for file in files}) == 1:
        return files, None
    classes = infer_classes(files, folder, "To score against classes, put every image in its class's folder")
    test_split = {file: name for file, (name, is_test) in classes.items() if is_test}
    scored = test_split or {file: name for file, (name, _) in classes.items()}
    return list(scored), list(scored.values())


def _score_against_classes(model: Model, clusters: np.ndarray, class_names: np.ndarray) -> dict[str, Any]:
    classes, labels = np.unique(class_names, return_inverse=True)
    is_correct = mark_correct(clusters, labels)
    cluster_names = {cluster.number: normalise_name(cluster.name or "") for cluster in model.table.clusters}
    is_named_right = [
        cluster_names[number] == normalise_name(name) for number, name in zip(clusters, class_names, strict=True)
    ]
    shares_names = bool(set(cluster_names.values()) & set(map(normalise_name, classes)))
    class_scores = []
    for name in classes.tolist():
        in_class = class_names == name
        commonest = int(np.bincount(clusters[in_class]).argmax())
        accuracy = float(is_correct[in_class].mean())
        class_scores.append({"class": name, "images": int(in_class.sum()), "cluster": commonest, "acc": accuracy})
    return {
        "acc": float(is_correct.mean()),
        "nmi": nmi(clusters, labels),
        "ari": ari(clusters, labels),
        "named_right": float(np.mean(is_named_right)) if shares_names else None,
        "classes": class_scores,
    }
