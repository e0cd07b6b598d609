"""Recognising a batch that a model has already learned, in any order, without keeping anything of a single image."""

import numpy as np

from fbcc.data.inputs import chunk_length
from fbcc.model.history import receipts
from fbcc.model.model import Model
from fbcc.storage.records import Record

DIRECTIONS = 8
TOLERANCE = 1e-3
"""Of one input's share in a sum. Another processor rounds a backbone's features differently."""


def signature(inputs: np.ndarray) -> Record:
    """The number of inputs, and the sum of their lengths along each of a few fixed directions."""
    directions = np.random.RandomState(0).normal(size=(inputs[0].size, DIRECTIONS))  # Its stream never changes.
    length, sums = chunk_length(inputs.shape[1:]), np.zeros(DIRECTIONS)
    for start in range(0, len(inputs), length):
        chunk = inputs[start : start + length]
        sums += np.abs(chunk.reshape(len(chunk), -1) @ directions).sum(axis=0)
    return {"images": len(inputs), "sums": sums.tolist()}


def task_that_learned(model: Model, batch: Record) -> int | None:
    """For a batch's `signature`."""
    tolerance = TOLERANCE * np.mean(batch["sums"]) / batch["images"]
    for earlier in receipts(model.history, "learn"):
        if earlier["images"] == batch["images"] and np.allclose(earlier["sums"], batch["sums"], 0, tolerance):
            return earlier["task"]
    return None
