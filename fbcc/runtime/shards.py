"""Passing many image files through a model on Ray Data. Each worker reads its own files."""

import errno
import itertools
import logging
import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import ray
import ray.data
import torch
from torch import Tensor

from fbcc.basics.errors import RunFailed, out_of_memory
from fbcc.data.batches import chunk_length, chunks
from fbcc.images import archives
from fbcc.images.decoding import decode_all
from fbcc.images.remarks import Findings
from fbcc.model.model import Model
from fbcc.runtime.placement import Placement

log = logging.getLogger(__name__)

Work = Callable[[Model, Tensor], Sequence[Any]]
"""Gives one value for each image of a batch."""
LARGEST_SHARD = 512
"""A lost worker costs no more files than this."""


class Worker:
    def __init__(self, shared: Any, work: Work, placement: Placement):
        torch.set_num_threads(placement.cpus)
        self.model, self.work = ray.get(shared).move_to(placement.device), work

    @torch.no_grad()
    def __call__(self, batch: dict[str, Any]) -> dict[str, list[bytes]]:
        return {"answers": [pickle.dumps(self._answer(*pickle.loads(shard))) for shard in batch["shard"]]}

    def _answer(self, start: int, files: list[Path]) -> list[tuple[int, Any, list[str]]]:
        """Each file's index, its value or None, and the remarks on it."""
        decoded = list(decode_all(files, self.model.shape))
        images = [each.pixels for each in decoded if each.pixels is not None]
        batches = chunks(np.stack(images), self.model.device) if images else ()
        values = itertools.chain.from_iterable(self.work(self.model, batch) for batch in batches)
        return [
            (index, None if pixels is None else next(values), remarks)
            for index, (pixels, remarks) in enumerate(decoded, start)
        ]


def map_files(
    model: Model, files: Sequence[Path], work: Work, placement: Placement, skip_damaged: bool
) -> Iterator[tuple[int, Any]]:
    """(index, value) for each readable file, in order. Damaged files are reported at the end."""
    step = chunk_length(model.shape.size)  # Whole batches, so that each is the one that a single process would make.
    length = step * max(1, min(LARGEST_SHARD, len(files) // (8 * placement.workers)) // step)
    shards = [
        {"shard": pickle.dumps((start, [file.absolute() for file in files[start : start + length]]))}
        for start in range(0, len(files), length)
    ]
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    dataset = ray.data.from_items(shards, override_num_blocks=len(shards))
    dataset.context.enable_progress_bars, dataset.context.execution_options.preserve_order = False, True
    answers = dataset.map_batches(
        Worker,
        fn_constructor_args=(ray.put(model.cpu()), work, placement),
        batch_size=None,
        compute=ray.data.ActorPoolStrategy(min_size=placement.fewest, max_size=placement.workers),
        num_cpus=placement.cpus,
        num_gpus=placement.gpus,
        max_restarts=placement.retries,
        max_task_retries=placement.retries,
    )
    findings = Findings()
    try:
        for done, row in enumerate(answers.iter_rows(), 1):
            for index, value, remarks in pickle.loads(row["answers"]):
                findings.add(files[index], value is not None, remarks)
                if value is None:
                    _require_seen(files[index], remarks[0])
                else:
                    yield index, value
            if done % max(1, len(shards) // 10) == 0:
                log.info("Read %s of %s images", f"{min(len(files), done * length):,}", f"{len(files):,}")
    except ray.exceptions.RayError as error:
        raise RunFailed(
            out_of_memory(error) or f"Ray Data gave up, with scale.retries={placement.retries}: {error}"
        ) from None
    findings.report(skip_damaged)


def _require_seen(file: Path, reason: str) -> None:
    if reason == os.strerror(errno.ENOENT) and archives.is_file(file):
        raise RunFailed(f"a worker's node cannot see {file}: put the images in a shared folder or in s3://")
