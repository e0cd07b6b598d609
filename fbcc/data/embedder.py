"""Turning pixels into rows with a backbone. Every command, search and server embeds through this."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from fbcc.data.inputs import CPU, choose_chunk_size
from fbcc.networks.backbone import Backbone

MOST_CACHED_VALUES = 2**27

FeatureCache = dict[bytes, np.ndarray]
"""One backbone's rows, by the digest of an image's pixels. So a file may move, and a changed one is embedded again."""
BatchFunction = Callable[[np.ndarray, torch.device], np.ndarray]
"""A function that gives one float32 row for each input of a batch, computed on that device."""
Mapper = Callable[[BatchFunction, Sequence[np.ndarray]], Iterable[np.ndarray]]
"""A way to apply a function to some images, in order: in this process, or on other machines.

It gives the rows batch by batch. Only it knows the device that computes, and so how large a batch should be.
"""


@dataclass(frozen=True)
class Embedder:
    backbone: Backbone
    cache: FeatureCache | None = None
    """The rows of earlier calls. It is needed only where an image may come again."""
    fast: bool = False

    def __call__(self, pixels: np.ndarray, device: torch.device) -> np.ndarray:
        return self.embed(list(pixels), map_here(device))

    def embed(self, images: Sequence[np.ndarray], mapper: Mapper) -> np.ndarray:
        """Return the images' (N, width) rows. Equal images go through the backbone once, and cached ones not at all."""
        cache = {} if self.cache is None else self.cache
        keys = [digest_image(image) for image in images]
        missing = {key: image for key, image in zip(keys, images, strict=True) if key not in cache}
        features = partial(self.backbone.features, fast=self.fast)
        batches = mapper(features, list(missing.values())) if missing else ()
        computed = dict(zip(missing, (row for batch in batches for row in batch), strict=True))
        if (len(cache) + len(computed)) * self.backbone.width < MOST_CACHED_VALUES:
            cache.update(computed)
        return np.stack([computed[key] if key in computed else cache[key] for key in keys])


def digest_image(image: np.ndarray) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(image).data).digest()


def map_here(device: torch.device) -> Mapper:
    """Return the mapper that computes in this process."""
    return lambda function, images: (function(batch, device) for batch in stack_batches(images, device))


def stack_batches(images: Sequence[np.ndarray], device: torch.device = CPU) -> Iterator[np.ndarray]:
    length = choose_chunk_size(images[0].shape, device)
    for start in range(0, len(images), length):
        yield np.stack(images[start : start + length])
