"""Scoring a stored model on images that a user brings, with or without their classes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fbcc.basics.errors import BadInput
from fbcc.data.entries import Images, each_image, listed
from fbcc.evaluation.label_free import agreement, describer, scored_rows
from fbcc.evaluation.metrics import ari, matched, nmi
from fbcc.images import s3
from fbcc.images.layouts import by_class
from fbcc.model.model import Model
from fbcc.model.prediction import predict_entries
from fbcc.model.table import folded
from fbcc.networks.frozen import remembering

SCORES = ("acc", "nmi", "ari", "named_right", "label_free", "unfamiliar")


@torch.no_grad()
def evaluate(model: Model, images: Images, labels: Any = None, skip_damaged: bool = False) -> dict[str, Any]:
    """Without `labels`, class folders give them. A score that cannot be had is None."""
    entries = listed(images)
    if labels is None and isinstance(images, str | os.PathLike) and not model.shape.embedded:
        entries, labels = _from_folders(entries, s3.path(images))
    if labels is not None and np.shape(labels) != (len(entries),):
        raise BadInput(f"y needs one label for each of the {len(entries)} images")
    with remembering(model):
        if not (found := predict_entries(model, entries, skip_damaged)):
            raise BadInput("none of the images can be read")
        clusters, rows = np.array([each.cluster for each in found.values()]), np.array(list(found))
        some = scored_rows(len(rows))
        pixels = np.stack([image for _, image in each_image([entries[row] for row in rows[some]], model.shape, False)])
        (label_free,) = agreement([pixels], [clusters[some]], describer(model), model.device)

    flags = [each.unfamiliar for each in found.values() if each.unfamiliar is not None]
    scores = dict.fromkeys(SCORES) | {"label_free": label_free, "unfamiliar": float(np.mean(flags)) if flags else None}
    against = {} if labels is None else _against(model, clusters, np.asarray(labels).astype(str)[rows])
    return {"images": len(found), **scores, "classes": []} | against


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
    right, given = matched(clusters, labels), {each.number: folded(each.name or "") for each in model.table.clusters}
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
