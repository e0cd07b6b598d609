"""Mapping a function over a user's images in batches: in this process, or with `scale.workers` above 0 on Ray Data."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fbcc.data.embedder import BatchFunction
from fbcc.data.entries import read_batches
from fbcc.data.images.s3 import S3Path
from fbcc.data.images.shape import Shape
from fbcc.data.inputs import InputShape
from fbcc.runtime.placement import ScaleSettings
from fbcc.runtime.session import acquire_machines


def map_entries(
    function: BatchFunction, entries: Any, shape: InputShape, scale: ScaleSettings, *, skip_damaged: bool
) -> Iterator[tuple[list[int], np.ndarray]]:
    """Yield the readable entries' indices and the function's rows for them, in order, a batch at a time."""
    if not (isinstance(shape, Shape) and all(isinstance(entry, Path) for entry in entries)):
        scale = disable_workers(scale)  # Arrays are here already, so only files are worth sending to workers.
    with acquire_machines(scale, alone=True, in_cloud=isinstance(entries[0], S3Path)) as placement:
        if placement.workers and isinstance(shape, Shape):
            from fbcc.runtime.shards import map_files

            yield from map_files(function, entries, shape, placement, skip_damaged=skip_damaged)
            return
        for indices, batch in read_batches(entries, shape, placement.device, skip_damaged=skip_damaged):
            yield indices, function(batch, placement.device)


def disable_workers(scale: ScaleSettings) -> ScaleSettings:
    return scale.model_copy(update={"workers": 0, "min_workers": None})
