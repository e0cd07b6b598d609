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
def open_embedder(
    model: Model, workers: int, cache_workspace: Workspace | None, *, fast: bool = False
) -> Iterator[Embedder | None]:
    """Yield an embedder for the model's backbone, or None if it has none.

    With `cache_workspace`, its cache is kept in that workspace, even after an error or an interrupt.
    """
    if fast and not model.backbone:
        raise BadInput("--fast needs a model with a frozen teacher")
    if not cache_workspace:
        yield Embedder(model.backbone, fast=fast) if model.backbone else None
        return
    if not model.backbone or workers:
        raise BadInput("--remember needs a model with a frozen teacher, and scale.workers=0")
    cache_workspace.prepare()
    cache_key = _hash(f"{model.backbone.digest} {fast} {code.compute_digests([])}".encode())
    folder = cache_workspace.cache / "embedded" / cache_key
    with storage.lock_for_reading(cache_workspace.cache):  # Keeps `fbcc clean` out.
        loaded = _load_cache(folder)
        cache = dict(loaded)
        try:
            yield Embedder(model.backbone, cache, fast)
        finally:
            _save_new_rows({key: row for key, row in cache.items() if key not in loaded}, folder)


def _load_cache(folder: Path) -> FeatureCache:
    """Load the newest files, until half of the cache's room is taken. A damaged file is skipped."""
    cache: FeatureCache = {}
    for file in sorted(folder.glob("*.safetensors"), key=lambda file: -file.stat().st_mtime):
        with suppress(OSError):
            content = file.read_bytes()
            if _hash(content) == file.stem:
                stored = safetensors.numpy.load(content)
                cache.update(zip(map(bytes, stored["images"]), stored["features"], strict=True))
                if len(cache) * stored["features"].shape[1] > MOST_CACHED_VALUES // 2:
                    break
    return cache


def _save_new_rows(new_rows: FeatureCache, folder: Path) -> None:
    if not new_rows:
        return
    images = np.frombuffer(b"".join(new_rows), np.uint8).reshape(len(new_rows), -1)
    content = safetensors.numpy.save({"images": images, "features": np.stack(list(new_rows.values()))})
    try:
        storage.write(folder / f"{_hash(content)}.safetensors", content)
    except OSError as error:
        log.warning("The images will be embedded again next time: %s", error)


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]
