"""Recognising what a model has already learned: a whole batch in any order, or the old images of one that has grown."""

import numpy as np
from scipy.spatial import KDTree

from fbcc.data.inputs import are_rows, choose_chunk_size
from fbcc.evaluation.predictions import decode, encode
from fbcc.model.history import find_receipts
from fbcc.model.model import Model
from fbcc.storage.records import Record

DIRECTION_COUNT = 8
TOLERANCE = 1e-3
"""The tolerance, relative to one input's share in a sum. Another processor rounds features differently."""
DIGEST_WIDTH, DIGEST_TOLERANCE = 4, 1e-4
"""The numbers that are kept of each image, and how far rounding may move them, relative to their typical size."""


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


def compute_digests(inputs: np.ndarray) -> np.ndarray:
    """Return each input's lengths along a few fixed directions. They are too few to show what the image is."""
    directions = np.random.RandomState(1).normal(size=(inputs[0].size, DIGEST_WIDTH))
    length, digests = choose_chunk_size(inputs.shape[1:]), []
    for start in range(0, len(inputs), length):
        chunk = inputs[start : start + length].reshape(-1, inputs[0].size).astype(float)
        digests.append(
            (chunk / np.linalg.norm(chunk, axis=1, keepdims=True) if are_rows(inputs) else chunk) @ directions
        )
    return np.concatenate(digests)


def make_receipt(task: int, signature: Record, digests: np.ndarray) -> Record:
    return signature | {"task": task, "digests": encode(digests, "<f4")}


def find_tasks_of_images(model: Model, digests: np.ndarray) -> np.ndarray:
    """Return the task in which the model learned each image, or 0. Releases before 0.4 kept no digests."""
    receipts = [receipt for receipt in find_receipts(model.history, "learn") if "digests" in receipt]
    if not receipts:
        return np.zeros(len(digests), int)
    known = [decode(receipt["digests"], "<f4").reshape(-1, DIGEST_WIDTH) for receipt in receipts]
    tasks = np.repeat([receipt["task"] for receipt in receipts], list(map(len, known)))
    tolerance = DIGEST_TOLERANCE * np.abs(digests).mean()
    _, nearest = KDTree(np.concatenate(known)).query(digests, distance_upper_bound=tolerance)
    return np.append(tasks, 0)[nearest]  # Where nothing is that near, the index is one past the end.
