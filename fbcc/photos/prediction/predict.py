"""Predicting for a user's images, for `fbcc predict` and the estimator alike."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fbcc.assigners.base import Scores
from fbcc.data.embedder import Embedder
from fbcc.data.inputs import scale_inputs
from fbcc.model.model import Model
from fbcc.model.prediction import Prediction, to_predictions
from fbcc.photos.batch_inference import map_entries
from fbcc.photos.embedding_cache import open_embedder
from fbcc.runtime.placement import ScaleSettings
from fbcc.storage.workspace import Workspace


@dataclass(frozen=True)
class _BatchScorer:
    """A batch function that gives each input one row: its clusters' log-scores, and then any remoteness."""

    model: Model
    embedder: Embedder | None

    @torch.no_grad()
    def __call__(self, batch: np.ndarray, device: torch.device) -> np.ndarray:
        if self.model.device.type != device.type:
            self.model.move_to(device)
        inputs = self.embedder(batch, device) if self.embedder else batch
        scores = self.model(scale_inputs(torch.tensor(inputs, device=device)))
        return torch.cat([values for values in scores if values is not None], dim=1).cpu().numpy()


def iter_scores(
    model: Model,
    entries: Any,
    scale: ScaleSettings,
    *,
    skip_damaged: bool = False,
    fast: bool = False,
    cache_workspace: Workspace | None = None,
) -> Iterator[tuple[list[int], Scores]]:
    """Yield the readable entries' indices and scores, a batch at a time."""
    with open_embedder(model, scale.workers, cache_workspace, fast=fast) as embedder:
        scorer = _BatchScorer(model.eval().move_to(model.device), embedder)
        for indices, rows in map_entries(scorer, entries, model.shape, scale, skip_damaged=skip_damaged):
            yield indices, Scores(*torch.tensor(rows).split(len(model.table.clusters), dim=1))


def predict(model: Model, entries: Any, scale: ScaleSettings, **options: Any) -> dict[int, Prediction]:
    """Return each readable entry's prediction, by its index in `entries`. The options are those of `iter_scores`."""
    predictions: dict[int, Prediction] = {}
    for indices, batch in iter_scores(model, entries, scale, **options):
        predictions.update(zip(indices, to_predictions(model, batch), strict=True))
    return predictions
