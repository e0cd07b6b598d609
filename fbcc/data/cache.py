"""Image files decoded once into a memory-mapped file, so that data larger than memory trains."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from fbcc import storage
from fbcc.data.files import Shape, decode_all, report_damaged


def decoded(paths: Sequence[Path], shape: Shape, cache: Path, skip_damaged: bool) -> tuple[np.ndarray, np.ndarray]:
    """The readable files' images, and a mask of which files those are."""
    folder = cache / "decoded" / _key(paths, shape)
    folder.mkdir(parents=True, exist_ok=True)
    pixels, index = folder / "pixels.uint8", folder / "index.json"
    with FileLock(folder / ".lock"):
        if not (index.exists() and pixels.exists()):
            found = []
            with storage.replacing(pixels) as file:
                for row, image in enumerate(decode_all(paths, shape)):
                    if isinstance(image, str):
                        found.append((row, image))
                    else:
                        file.write(image.tobytes())
            storage.write_record(index, {"damaged": found})

    damaged = dict(storage.read_record(index)["damaged"])
    report_damaged({paths[row]: why for row, why in damaged.items()}, skip_damaged, "data.skip_damaged=true")
    readable = ~np.isin(np.arange(len(paths)), list(damaged))
    values = np.asarray(np.memmap(pixels, mode="r")) if readable.any() else np.empty(0, np.uint8)
    return values.reshape(-1, shape.channels, shape.size, shape.size), readable


def _key(paths: Sequence[Path], shape: Shape) -> str:
    digest = hashlib.sha256(repr(tuple(shape)).encode())
    for path in paths:
        digest.update(os.fsencode(path.absolute()))
        with suppress(OSError):  # A dangling link is reported with the other damaged files.
            status = path.stat()
            digest.update(f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode())
    return digest.hexdigest()[:24]
