"""Passing many images through a function on Ray Data. A shard is the images that one worker takes at a time."""

import errno
import json
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import ray
import ray.data
import torch

from fbcc.basics.errors import RunFailed, describe_out_of_memory
from fbcc.data.embedder import BatchFunction, stack_batches
from fbcc.data.images import archives, s3
from fbcc.data.images.decoding import decode_all
from fbcc.data.images.reading_report import ReadingReport
from fbcc.data.images.shape import Shape
from fbcc.data.inputs import choose_chunk_size
from fbcc.runtime.placement import Placement

log = logging.getLogger(__name__)

MAX_SHARD_FILES = 512
"""The most files in a shard, which is all that a lost worker costs."""


class ShardWorker:
    """An actor that gives each shard a column `rows`: the function's float32 rows for its readable images, as bytes."""

    def __init__(self, shared_function: Any, placement: Placement, shape: Shape | None):
        torch.set_num_threads(placement.cpus)
        self.function, self.device, self.shape = ray.get(shared_function), placement.device, shape

    def __call__(self, shards: pa.Table) -> pa.Table:
        process = self._process_files if self.shape else self._process_pixels
        return pa.Table.from_pylist([process(shard) for shard in shards.to_pylist()])

    def _process_pixels(self, shard: dict[str, Any]) -> dict[str, Any]:
        pixels = np.frombuffer(shard["pixels"], np.uint8).reshape(shard["shape"])
        return {"rows": self.function(pixels, self.device).tobytes(), "count": len(pixels)}

    def _process_files(self, shard: dict[str, Any]) -> dict[str, Any]:
        assert self.shape
        try:
            decoded = list(decode_all([s3.parse_path(path) for path in json.loads(shard["paths"])], self.shape))
        except RunFailed as error:  # Ray would bury it in a traceback.
            return {"rows": b"", "count": 0, "outcomes": "[]", "failure": str(error)}
        images = [image.pixels for image in decoded if image.pixels is not None]
        batches = stack_batches(images, self.device) if images else ()
        rows = b"".join(self.function(batch, self.device).tobytes() for batch in batches)
        outcomes = [(image.pixels is not None, image.remarks) for image in decoded]
        return {"rows": rows, "count": len(images), "outcomes": json.dumps(outcomes), "failure": ""}


def map_batches(function: BatchFunction, images: Sequence[np.ndarray], placement: Placement) -> Iterator[np.ndarray]:
    """Yield the function's rows for the images, in order, a batch at a time."""
    batches = stack_batches(images, placement.device)
    shards = [{"pixels": batch.tobytes(), "shape": list(batch.shape)} for batch in batches]
    return map(_decode_rows, _map_shards(function, shards, placement, None))


def map_files(
    function: BatchFunction, files: Sequence[Path], shape: Shape, placement: Placement, *, skip_damaged: bool
) -> Iterator[tuple[list[int], np.ndarray]]:
    """Yield the readable files' indices and rows, in order. Each worker reads its own files."""
    # A shard holds whole batches, so that each is the one that a single process would make.
    batch_size = choose_chunk_size(shape.dimensions, placement.device)
    length = batch_size * max(1, min(MAX_SHARD_FILES, len(files) // (8 * placement.workers)) // batch_size)
    starts = range(0, len(files), length)
    # As JSON, because a path need not be UTF-8, and Arrow's text must.
    shards = [{"paths": json.dumps([str(file.absolute()) for file in files[at : at + length]])} for at in starts]
    report = ReadingReport()
    results = _map_shards(function, shards, placement, shape)
    for done, (start, result) in enumerate(zip(starts, results, strict=True), 1):
        if result["failure"]:
            raise RunFailed(result["failure"])
        indices = []
        for index, (readable, remarks) in enumerate(json.loads(result["outcomes"]), start):
            report.add(files[index], readable, remarks)
            if readable:
                indices.append(index)
            else:
                _require_visible(files[index], remarks[0])
        if indices:
            yield indices, _decode_rows(result)
        if done % max(1, len(shards) // 10) == 0:
            log.info("Read %s of %s images", f"{min(len(files), done * length):,}", f"{len(files):,}")
    report.warn_or_raise(skip_damaged)


def _map_shards(
    function: BatchFunction, shards: list[dict[str, Any]], placement: Placement, shape: Shape | None
) -> Iterator[dict[str, Any]]:
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    dataset = ray.data.from_items(shards, override_num_blocks=len(shards))
    dataset.context.enable_progress_bars = False
    dataset.context.execution_options.preserve_order = True
    results = dataset.map_batches(
        ShardWorker,
        fn_constructor_args=(ray.put(function), placement, shape),
        batch_size=None,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(min_size=placement.fewest, max_size=placement.workers),
        num_cpus=placement.cpus,
        num_gpus=placement.gpus,
        max_restarts=placement.retries,
        max_task_retries=placement.retries,
    )
    try:
        yield from results.iter_rows()
    except ray.exceptions.RayError as error:
        advice = describe_out_of_memory(error) or f"Ray Data gave up, with scale.retries={placement.retries}: {error}"
        raise RunFailed(advice) from None


def _decode_rows(result: dict[str, Any]) -> np.ndarray:
    return np.frombuffer(result["rows"], np.float32).reshape(result["count"], -1)


def _require_visible(file: Path, reason: str) -> None:
    if reason == os.strerror(errno.ENOENT) and archives.is_file(file):
        raise RunFailed(f"a worker's node cannot see {file}: put the images in a shared folder or in s3://")
