"""The Python interface."""

import numbers
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from fbcc import storage
from fbcc.data.inputs import Images, all_images, listed
from fbcc.data.stream import require_enough_images
from fbcc.errors import BadInput
from fbcc.methods.base import Method
from fbcc.models import cluster_count, learning, prediction
from fbcc.runtime.placement import place
from fbcc.settings import flatten
from fbcc.training import model_folder
from fbcc.training.recipe import Recipe


class ContinualClusterer(BaseEstimator):
    """Learns one set of unlabelled images after another, and keeps the clusters of all of them.

    Images are a file, a folder (its files in sorted order), or a sequence of paths, PIL images or arrays. An array
    is (height, width) or has 1, 3 or 4 channels, with integers up to 255 or floats up to 1. Bad input raises
    `fbcc.BadInput`, a ValueError.

    Only a supervised method, such as `fnc2`, reads `y`: one class name for each image. Without it, `X` must be a
    folder of class folders. Such a model predicts class names, as text.

    Args:
        n_clusters: Clusters in each task, or "auto"; `partial_fit` can override it.
        preset: A preset or settings file. Default: `photos`, or a loaded model's own settings.
        settings: Overrides, such as {"train.epochs": 20}.
    """

    method_: Method
    recipe_: Recipe

    def __init__(
        self,
        n_clusters: int | Literal["auto"] = "auto",
        preset: str | None = None,
        settings: dict[str, Any] | None = None,
    ):
        self.n_clusters, self.preset, self.settings = n_clusters, preset, settings

    @property
    def clusters_per_task_(self) -> list[int]:
        """Clusters are numbered from 0 in this order, and their numbers never change."""
        return list(self.method_.clusters)

    @property
    def classes_(self) -> np.ndarray:
        """What `predict` gives for each column of `predict_proba`."""
        return np.array(self.method_.classes or range(sum(self.method_.clusters)))

    def fit(self, X: Images, y: Any = None) -> Self:
        """Start again, with `X` as the only task."""
        return self._learn(X, y, self.n_clusters, afresh=True)

    def partial_fit(self, X: Images, y: Any = None, *, n_clusters: int | Literal["auto"] | None = None) -> Self:
        """Add `X` as a new task. If this raises, the model is as it was."""
        if isinstance(y, numbers.Integral | str):
            raise BadInput(f"pass the number of clusters by name: partial_fit(images, n_clusters={y!r})")
        return self._learn(
            X, y, self.n_clusters if n_clusters is None else n_clusters, afresh=not hasattr(self, "method_")
        )

    def predict(self, X: Images) -> np.ndarray:
        """Each image's cluster, among those of all tasks."""
        chosen = self._map(X, lambda images: self.method_.predict(images).argmax(dim=1))
        return self.classes_[chosen]

    def predict_proba(self, X: Images) -> np.ndarray:
        """(images, clusters of all tasks); each row sums to 1."""
        return self._map(X, lambda images: self.method_.predict(images).softmax(dim=1))

    def transform(self, X: Images) -> np.ndarray:
        """The teacher's features. Unless it is frozen, they change with each task."""
        return self._map(X, lambda images: self.method_.embed(images))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a model folder, as `fbcc learn` and `fbcc predict` use."""
        check_is_fitted(self, "method_")
        with storage.exclusive(target := storage.location(folder)):
            model_folder.save(self.method_, self.recipe_, target)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        clusterer = cls()
        clusterer.method_, clusterer.recipe_ = model_folder.load(storage.location(folder))
        return clusterer

    def _learn(self, X: Images, y: Any, clusters: int | Literal["auto"], afresh: bool) -> Self:
        if clusters != "auto" and not (isinstance(clusters, numbers.Integral) and clusters >= 1):
            raise BadInput(f'n_clusters must be a positive whole number or "auto", not {clusters!r}')
        entries, overrides = listed(X), flatten(self.settings or {})
        if afresh:
            method, config = learning.begin(self.preset, overrides)
        else:
            method, config = learning.carry_on(self.method_, self.recipe_, self.preset, overrides)
        if config.scale.workers:
            raise BadInput("ContinualClusterer trains in this process; for workers, use `fbcc learn`")
        device = place(config.scale).device
        count, labels = None if clusters == "auto" else int(clusters), None
        if config.method.supervised:
            entries, names = _named(entries, X, y, config)
        with tempfile.TemporaryDirectory() as cache:
            images, readable = all_images(entries, method.shape, Path(cache), config.data.skip_damaged)
            if config.method.supervised:
                count, labels = learning.add_classes(method, [names[index] for index in readable], count)
            count = count or cluster_count.proposal(cluster_count.silhouettes(method.to(device), config, images))
            require_enough_images(len(images), count, "the task")
            learned = learning.add_task(method, config, images, count, labels, device, lambda event: None)
        self.method_ = learned.to(device)
        self.recipe_ = config
        return self

    @torch.no_grad()
    def _map(self, X: Images, function: Callable[[Tensor], Tensor]) -> np.ndarray:
        check_is_fitted(self, "method_")
        return torch.cat([function(images).cpu() for _, images in prediction.batches(self.method_, listed(X))]).numpy()


def _named(entries: list[Any], X: Images, y: Any, recipe: Recipe) -> tuple[list[Any], list[str]]:
    if y is None and isinstance(X, str | os.PathLike):
        names = learning.class_names(entries, Path(X).expanduser(), recipe)
        return list(names), list(names.values())
    if np.shape(y) != (len(entries),):
        raise BadInput(f"{recipe.method.name} learns from labels: y needs one for each of the {len(entries)} images")
    return entries, [str(name) for name in np.asarray(y)]
