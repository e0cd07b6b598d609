"""Recognising an image again after it was compressed, rescaled, rounded or embedded once more.

A *sketch* is a short vector that such changes barely move. An image is a copy of another if their sketches are far
closer than those of distinct images are. So no fixed distance is needed, and any kind of data sets its own scale.
"""

import numpy as np
import torch
from torch.nn.functional import adaptive_avg_pool2d

from fbcc.data.inputs import are_rows, iter_chunks

SKETCH_WIDTH, THUMBNAIL_SIZE = 64, 8
MAX_DISTANCE = 0.3
"""The most that a copy lies from its original, as a share of the data's spacing."""
MAX_PROBES = 1000
"""The most images on which the spacing is measured."""
DISTANCES_PER_CHUNK = 2**24


def sketch(inputs: np.ndarray) -> np.ndarray:
    """Return (N, SKETCH_WIDTH) random projections of unit rows, or of the thumbnails of pixels."""
    if not are_rows(inputs):
        chunks = iter_chunks(inputs, torch.device("cpu"))
        inputs = torch.cat([adaptive_avg_pool2d(chunk, THUMBNAIL_SIZE).flatten(1) for chunk in chunks]).numpy()
    # Ledgers store sketches, and NumPy never changes the numbers that `RandomState` gives.
    projection = np.random.RandomState(0).standard_normal((inputs.shape[1], SKETCH_WIDTH))
    return inputs @ projection.astype(np.float32)


def measure_spacing(sketches: np.ndarray) -> float:
    """Return the median distance from an image to the nearest other. Exact copies count once."""
    distinct = np.unique(sketches, axis=0)
    if len(distinct) < 2:
        return 0.0
    probes = distinct[:: 1 + len(distinct) // MAX_PROBES]
    return float(np.median(_measure_to_nearest(probes, distinct, rank=2)))


def find_copies(sketches: np.ndarray, originals: np.ndarray, spacing: float) -> np.ndarray:
    """Return a mask of the images that are copies of one of the `originals`, in data with this `spacing`."""
    if not (len(sketches) and len(originals)):
        return np.zeros(len(sketches), bool)
    return _measure_to_nearest(sketches, originals, rank=1) <= MAX_DISTANCE * spacing


def _measure_to_nearest(points: np.ndarray, candidates: np.ndarray, rank: int) -> np.ndarray:
    """Return each point's distance to its nearest candidate, or with a `rank` of 2 to its second nearest."""
    centre = candidates.mean(axis=0)  # A large offset would drown the distances in rounding.
    centred = torch.from_numpy(candidates - centre)
    chunks = torch.from_numpy(points - centre).split(1 + DISTANCES_PER_CHUNK // len(candidates))
    nearest = torch.cat([torch.cdist(chunk, centred).topk(rank, largest=False).indices[:, -1] for chunk in chunks])
    return np.linalg.norm(points - candidates[nearest.numpy()], axis=1)  # `cdist` is too rough for tiny distances.
