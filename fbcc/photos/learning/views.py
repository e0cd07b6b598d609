"""The views of a user's batch, for a model that trains on views or has yet to fit its whitening."""

import logging
import os
from pathlib import Path
from typing import Any

import numpy as np

from fbcc.data import embeddings
from fbcc.data.embedder import digest_image
from fbcc.data.files import is_data_file, read_data_file
from fbcc.data.given_views import GivenViews
from fbcc.data.inputs import RowShape
from fbcc.data.views import ViewEmbedder, Views, choose_viewed
from fbcc.model.model import Model
from fbcc.photos.batch_inference import map_entries
from fbcc.runs.config import Config

log = logging.getLogger(__name__)


def read_views(
    model: Model, config: Config, source: object, entries: Any, indices: np.ndarray, rows: np.ndarray
) -> Views | None:
    """Return the views of the entries at `indices`, which gave these `rows`. `source` is what named the entries."""
    augment = config.augment
    if not ((augment.views and config.method.takes_steps) or (augment.whiten and not model.task)):
        return None
    if isinstance(model.shape, RowShape):
        given = GivenViews("this array", None, (len(entries), model.shape.width))
        if isinstance(source, str | os.PathLike) and is_data_file(source):
            given = given._replace(source=str(source), array=read_data_file(Path(source).expanduser()).views)
        if given.array is None and model.task:
            log.warning("These embeddings come without `views`, so this task trains on neighbours alone")
            return None
        return Views(np.arange(len(rows)), given.read(indices, embeddings.normalise(rows), augment, model.shape.offset))
    assert model.backbone
    viewed = choose_viewed(list(map(digest_image, rows)), augment)
    embedder = ViewEmbedder(model.backbone, augment.recipe, range(augment.views_per_image))
    images = [entries[index] for index in indices[viewed]]
    batches = map_entries(embedder, images, model.shape, config.scale, skip_damaged=False)
    side_by_side = np.concatenate([batch for _, batch in batches])
    return Views(viewed, side_by_side.reshape(len(viewed), augment.views_per_image, -1))
