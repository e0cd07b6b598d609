"""Recognising a batch that a model has already learned, in any order, without keeping anything of a single image."""

import numpy as np

from fbcc.data.inputs import choose_chunk_size
from fbcc.model.history import find_receipts
from fbcc.model.model import Model
from fbcc.storage.records import Record

DIRECTION_COUNT = 8
TOLERANCE = 1e-3
"""The tolerance, relative to one input's share in a sum. Another processor rounds features differently."""


def compute_signature(inputs: np.ndarray) -> Record:
    """Return the number of inputs, and the sum of their lengths along each of a few fixed directions."""
    rng = np.random.RandomState(0)  # NumPy never changes this generator's stream.
    directions = rng.normal(size=(inputs[0].size, DIRECTION_COUNT))
    length = choose_chunk_size(inputs.shape[1:])
    sums = np.zeros(DIRECTION_COUNT)
    for start in range(0, len(inputs), length):
        chunk = inputs[start : start + length]
        sums += np.abs(chunk.reshape(len(chunk), -1) @ directions).sum(axis=0)
    return {"images": len(inputs), "sums": sums.tolist()}


def find_learned_task(model: Model, signature: Record) -> int | None:
    """Return the task in which the model learned a batch with this signature, or None."""
    tolerance = TOLERANCE * np.mean(signature["sums"]) / signature["images"]
    for receipt in find_receipts(model.history, "learn"):
        if receipt["images"] == signature["images"] and np.allclose(receipt["sums"], signature["sums"], 0, tolerance):
            return receipt["task"]
    return None
