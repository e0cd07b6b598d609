"""A model behind scikit-learn's estimator interface."""

import numbers
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClusterMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.config.plugins import load as load_plugins
from fbcc.config.reading import flatten_overrides
from fbcc.data.entries import Images, list_entries, read_batches
from fbcc.data.files import is_data_file
from fbcc.data.inputs import iter_chunks
from fbcc.data.stream import Recurrence
from fbcc.model import folder as model_folder
from fbcc.model.model import Model
from fbcc.model.prediction import predict_inputs
from fbcc.photos.curation import corrections, edits, operations
from fbcc.photos.curation.corrections import Correction
from fbcc.photos.curation.corrections_file import read_corrections
from fbcc.photos.evaluation import evaluate_model
from fbcc.photos.learning.learn import LearnRequest, learn
from fbcc.photos.learning.settings import load_named_plugins
from fbcc.photos.prediction.predict import iter_scores
from fbcc.runtime.placement import ScaleSettings
from fbcc.storage import outputs
from fbcc.storage.workspace import Workspace


class ContinualClusterer(ClusterMixin, TransformerMixin, BaseEstimator):
    """An estimator that learns one set of unlabelled images after another, and keeps the clusters of all of them.

    Images are a file, a folder (its files in sorted order), or a sequence of paths, PIL images or arrays. An array
    is (height, width) or has 1, 3 or 4 channels, with integers up to 255 or floats up to 1. Bad input raises
    `fbcc.BadInput`, a ValueError. Embeddings are an .npy file, or with `preset="embeddings"` an (N, D) array.

    Only a supervised method, such as `fnc2`, reads `y`: one class name for each image. Without it, `X` must be a
    folder of class folders. Such a model predicts class names, as text.

    Args:
        n_clusters: Clusters in each task, all new; or "auto", in which known kinds join theirs.
        preset: A preset or settings file. Default: `photos`, or a loaded model's own settings.
        settings: Overrides, such as {"train.epochs": 20}.
        workspace: Where a task's run is kept, if the settings give it a `name` or turn `tracking.enabled` on.
    """

    model_: Model

    def __init__(
        self,
        n_clusters: int | Literal["auto"] = "auto",
        preset: str | None = None,
        settings: dict[str, Any] | None = None,
        workspace: str | os.PathLike[str] | None = None,
    ):
        self.n_clusters = n_clusters
        self.preset = preset
        self.settings = settings
        self.workspace = workspace

    @property
    def clusters_per_task_(self) -> list[int]:
        """The number of the model's clusters that each task brought."""
        tasks = [cluster.task for cluster in self.model_.table.clusters]
        return [tasks.count(task) for task in range(1, self.model_.task + 1)]

    @property
    def classes_(self) -> np.ndarray:
        """The label that `predict` gives for each column of `predict_proba`."""
        numbers = [cluster.number for cluster in self.model_.table.clusters]
        return np.array(self.model_.classes or numbers)

    @property
    def labels_(self) -> np.ndarray:
        """The cluster of each image that was last learned, following later merges. It is -1 for a skipped file."""
        if not hasattr(self, "_learned_parts"):
            raise AttributeError("labels_ is set by fit and partial_fit, and is not stored with a model")
        clusters = zip(self.model_.table.clusters, self.classes_, strict=True)
        label_by_part: dict[int | None, Any] = {part: label for cluster, label in clusters for part in cluster.parts}
        return np.array([label_by_part.get(part, -1) for part in self._learned_parts])

    @property
    def names_(self) -> dict[int, str | None]:
        """The name of each cluster, by its number."""
        return {cluster.number: cluster.name for cluster in self.model_.table.clusters}

    def fit(self, X: Images, y: Any = None) -> Self:
        """Start again, with `X` as the only task."""
        return self._learn(X, y, _parse_n_clusters(self.n_clusters), previous=None)

    def partial_fit(
        self, X: Images, y: Any = None, *, n_clusters: int | Literal["auto"] | None = None, n_new: int | None = None
    ) -> Self:
        """Add `X` as a new task, of which `n_new` kinds are new.

        If this raises, or the model has already learned `X`, the model stays as it was.
        """
        if isinstance(y, numbers.Integral | str):
            raise BadInput(f"pass the number of clusters by name: partial_fit(images, n_clusters={y!r})")
        if n_new is None:
            clusters = _parse_n_clusters(self.n_clusters if n_clusters is None else n_clusters)
        elif isinstance(n_new, numbers.Integral) and n_new >= 0 and n_clusters in (None, "auto"):
            clusters = Recurrence(int(n_new))
        else:
            raise BadInput(f"n_new must be a whole number from 0, and cannot go with n_clusters; got {n_new!r}")
        return self._learn(X, y, clusters, previous=getattr(self, "model_", None))

    def fit_predict(self, X: Images, y: Any = None) -> np.ndarray:
        return self.fit(X, y).labels_

    def predict(self, X: Images) -> np.ndarray:
        """Return each image's cluster, among those of all tasks."""
        columns = self._compute_log_scores(X).argmax(dim=1).numpy()
        return self.classes_[columns]

    def predict_proba(self, X: Images) -> np.ndarray:
        """Return probabilities in the shape (images, clusters of all tasks). Each row sums to 1."""
        return self._compute_log_scores(X).softmax(dim=1).numpy()

    @torch.no_grad()
    def transform(self, X: Images) -> np.ndarray:
        """Return the teacher's features. Unless the teacher is frozen, they change with each task."""
        model = self._model
        features = []
        for _, batch in read_batches(list_entries(X), model.shape, model.device, skip_damaged=False):
            for chunk in iter_chunks(model.prepare_inputs(batch), model.device):
                features.append(model.embed(chunk).cpu())
        return torch.cat(features).numpy()

    def score(self, X: Images, y: Any = None) -> float:
        """Return the accuracy under the best one-to-one matching of clusters to `y`, or else the label-free score."""
        return evaluate_model(self._model, list_entries(X), y)["label_free" if y is None else "acc"]

    def evaluate(self, X: Images, y: Any = None) -> dict[str, Any]:
        """Return every score that `fbcc model evaluate --json` gives. Without `y`, class folders give the labels."""
        return evaluate_model(self._model, X, y)

    def info(self) -> dict[str, Any]:
        """Return the clusters and the history, as `fbcc model info --json` gives them."""
        return self._model.summary()

    def name(self, cluster: int | str, name: str) -> Self:
        """Name a cluster. Here and in `merge`, `split` and `drop`, a cluster is given by its number or its name."""
        return self._set_model(operations.name(self._model, cluster, name))

    def merge(self, *clusters: int | str) -> Self:
        """Merge the clusters into the first of them."""
        return self._set_model(operations.merge(self._model, clusters))

    def drop(self, *clusters: int | str) -> Self:
        """Remove clusters. Their images then go to the next likeliest, or are unfamiliar."""
        return self._set_model(operations.drop(self._model, clusters))

    def split(self, cluster: int | str, into: int = 2) -> Self:
        """Split a cluster into pieces. The largest piece keeps the cluster's number and name."""
        return self._set_model(operations.split(self._model, cluster, into))

    def regroup(self, n_clusters: int | None = None) -> Self:
        """Cluster all that was learned afresh. Clusters that were named, merged, split or corrected stay."""
        return self._set_model(operations.regroup(self._model, n_clusters))

    def correct(self, X: Images, y: Iterable[int | str] | None = None) -> Self:
        """Learn that the images `X` belong to the clusters `y`. A new name makes a cluster. `X` may be a CSV file."""
        if y is None and isinstance(X, str | os.PathLike):
            fixes = read_corrections(self._model, Path(X).expanduser())
            return self._set_model(corrections.correct(self._model, fixes))
        entries = list_entries(X)
        names = [] if y is None or isinstance(y, str) else list(y)
        if len(names) != len(entries):
            raise BadInput(f"y needs a list of one name or number for each of the {len(entries)} images")
        labels = [name if isinstance(name, str) else f"cluster {name}" for name in names]
        fixes = [Correction(*pair, f"image {index}") for index, pair in enumerate(zip(entries, labels, strict=True))]
        return self._set_model(corrections.correct(self._model, fixes))

    def apply(self, file: str | os.PathLike[str]) -> Self:
        """Make the edits that were saved from a gallery."""
        return self._set_model(edits.apply(self._model, Path(file).expanduser()))

    def undo(self) -> Self:
        """Take back the last change, a `partial_fit` included."""
        return self._set_model(operations.undo(self._model))

    def export(self, file: str | os.PathLike[str]) -> None:
        """Write an ONNX file."""
        from fbcc.photos.shipping import onnx_export

        target = storage.to_path(file)
        outputs.require_safe([target])
        onnx_export.export_onnx(self._model, target)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a model folder, as `fbcc learn` and `fbcc predict` use.

        Unless told to `overwrite`, it refuses a folder that holds another model, or changes that this one lacks.
        """
        model = self._model
        target = storage.to_path(folder)
        with storage.lock_for_writing(target):
            model_folder.require_replaceable(target, model, overwrite=overwrite)
            model_folder.save(model, target)

    @classmethod
    def load(cls, folder: str | os.PathLike[str], plugins: Sequence[str | os.PathLike[str]] = ()) -> Self:
        """Load a model folder. A model never loads code by itself, so name the files or modules of its `plugins`."""
        load_plugins(plugins)
        return cls()._set_model(model_folder.load(storage.to_path(folder)))

    @property
    def _model(self) -> Model:
        check_is_fitted(self)
        return self.model_

    def _set_model(self, model: Model) -> Self:
        self.model_ = model
        return self

    def _learn(self, X: Images, y: Any, clusters: int | Recurrence, previous: Model | None) -> Self:
        entries = list_entries(X)
        overrides = flatten_overrides(self.settings)
        if not (self.preset or previous or is_data_file(X)) and np.ndim(entries[0]) == 1:
            raise BadInput("these are rows of numbers, not images. A model of those has the preset `embeddings`")
        load_named_plugins(self.preset, overrides)
        request = LearnRequest(entries, X, clusters, Workspace.locate(self.workspace), self.preset, overrides, labels=y)
        result = learn(previous, request)
        first_part = {cluster.number: cluster.parts[0] for cluster in result.model.table.clusters}
        predictions = dict(zip(result.readable, predict_inputs(result.model, result.inputs), strict=True))
        self._learned_parts = [  # Parts, because they outlast a merge.
            first_part[predictions[index].cluster] if index in predictions else None
            for index in range(len(result.entries))
        ]
        return self._set_model(result.model)

    def _compute_log_scores(self, X: Images) -> Tensor:
        model, entries = self._model, list_entries(X)
        in_this_process = ScaleSettings(workers=0, gpu=model.device.type == "cuda")
        return torch.cat([batch.log_scores for _, batch in iter_scores(model, entries, in_this_process)])


def _parse_n_clusters(n_clusters: int | Literal["auto"]) -> int | Recurrence:
    if n_clusters != "auto" and not (isinstance(n_clusters, numbers.Integral) and n_clusters >= 1):
        raise BadInput(f'n_clusters must be a positive whole number or "auto", not {n_clusters!r}')
    return Recurrence() if n_clusters == "auto" else int(n_clusters)
