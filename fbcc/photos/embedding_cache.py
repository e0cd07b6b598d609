"""`--remember`: a backbone's feature cache on disk, so that a later command embeds only new images."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import safetensors.numpy

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.config import code
from fbcc.data.embedder import MOST_CACHED_VALUES, Embedder, FeatureCache
from fbcc.model.model import Model
from fbcc.storage.workspace import Workspace

log = logging.getLogger(__name__)


@contextmanager
def embedder_for(
    model: Model, workers: int, remember_in: Workspace | None, *, fast: bool = False
) -> Iterator[Embedder | None]:
    """None for a model without a backbone. What was embedded before an error or an interrupt is remembered too."""
    if fast and not model.backbone:
        raise BadInput("--fast needs a model with a frozen teacher")
    if not remember_in:
        yield Embedder(model.backbone, fast=fast) if model.backbone else None
        return
    if not model.backbone or workers:
        raise BadInput("--remember needs a model with a frozen teacher, and scale.workers=0")
    remember_in.prepare()
    folder = remember_in.cache / "embedded" / _digest(f"{model.backbone.digest} {fast} {code.digests([])}".encode())
    with storage.reading(remember_in.cache):  # Keeps `fbcc clean` out.
        earlier = _read(folder)
        cache = dict(earlier)
        try:
            yield Embedder(model.backbone, cache, fast)
        finally:
            _write({key: row for key, row in cache.items() if key not in earlier}, folder)


def _read(folder: Path) -> FeatureCache:
    """The newest files, until half of the cache's room is taken. A damaged one is passed over."""
    cache: FeatureCache = {}
    for file in sorted(folder.glob("*.safetensors"), key=lambda file: -file.stat().st_mtime):
        with suppress(OSError):
            content = file.read_bytes()
            if _digest(content) == file.stem:
                stored = safetensors.numpy.load(content)
                cache.update(zip(map(bytes, stored["images"]), stored["features"], strict=True))
                if len(cache) * stored["features"].shape[1] > MOST_CACHED_VALUES // 2:
                    break
    return cache


def _write(new: FeatureCache, folder: Path) -> None:
    if not new:
        return
    images = np.frombuffer(b"".join(new), np.uint8).reshape(len(new), -1)
    content = safetensors.numpy.save({"images": images, "features": np.stack(list(new.values()))})
    try:
        storage.write(folder / f"{_digest(content)}.safetensors", content)
    except OSError as error:
        log.warning("The images will be embedded again next time: %s", error)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]
