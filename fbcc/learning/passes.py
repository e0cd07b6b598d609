"""One pass of a model over a user's images: in this process, or with `scale.workers` above 0 on Ray Data."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.images.s3 import S3Path
from fbcc.model.model import Model
from fbcc.model.prediction import Prediction, batches, predict
from fbcc.runtime.placement import ScaleSettings
from fbcc.runtime.session import placed


def predictions(model: Model, entries: Any, scale: ScaleSettings, skip_damaged: bool) -> dict[int, Prediction]:
    """By index in `entries`. A skipped file has none."""
    return dict(_each(model, entries, _predicted, scale, skip_damaged))


def features(model: Model, entries: Any, scale: ScaleSettings, skip_damaged: bool) -> tuple[np.ndarray, list[int]]:
    """The readable entries' embeddings as (N, D, 1, 1), mapped from a file that has no name, and their indices."""
    readable = []
    with storage.naming(Path(tempfile.gettempdir(), "the embeddings")), tempfile.TemporaryFile() as file:
        for index, row in _each(model, entries, _embedded, scale, skip_damaged):
            file.write(row.tobytes())
            readable.append(index)
        if not readable:
            raise BadInput("none of the images can be read")
        file.flush()
        return np.asarray(np.memmap(file, np.float32, "r")).reshape(len(readable), -1, 1, 1), readable


def _each(
    model: Model, entries: Any, work: Callable[[Model, Tensor], Sequence[Any]], scale: ScaleSettings, skip_damaged: bool
) -> Iterator[tuple[int, Any]]:
    """Arrays are in this process already, so only files are worth sending to workers."""
    if model.shape.embedded or not all(isinstance(entry, Path) for entry in entries):
        scale = scale.model_copy(update={"workers": 0, "min_workers": None})
    with placed(scale, alone=True, in_cloud=isinstance(entries[0], S3Path)) as placement:
        if placement.workers:
            from fbcc.runtime.shards import map_files

            yield from map_files(model.eval(), entries, work, placement, skip_damaged)
            return
        for indices, images in batches(model.eval().move_to(placement.device), entries, skip_damaged):
            yield from zip(indices, work(model, images), strict=True)


def _predicted(model: Model, images: Tensor) -> list[Prediction]:
    return predict(model, [images])


@torch.no_grad()
def _embedded(model: Model, images: Tensor) -> list[np.ndarray]:
    return list(model.method.embed(images).cpu().numpy())
