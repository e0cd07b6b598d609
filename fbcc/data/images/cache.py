"""Image files decoded once into a memory-mapped file, so that data larger than memory trains."""

import hashlib
import os
import tempfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from filelock import FileLock

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.config import code
from fbcc.data.images import archives
from fbcc.data.images.decoding import decode_all
from fbcc.data.images.remarks import ReadingReport
from fbcc.data.images.shape import Shape


def decoded(
    paths: Sequence[Path], shape: Shape, cache: Path | None, skip_damaged: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The readable files' images, and a mask of which files those are.

    Without a `cache` they go to a file that has no name, so not even a kill leaves them behind.
    """
    if cache:
        values, index = _cached(paths, shape, cache / "decoded" / _key(paths, shape))
    else:
        with storage.naming(Path(tempfile.gettempdir(), "the decoded images")), tempfile.TemporaryFile() as file:
            index = _write(paths, shape, file)
            values = _mapped(file)
    report = ReadingReport()
    readable = np.ones(len(paths), bool)
    for row, was_read, remarks in index["findings"]:
        report.add(paths[row], was_read, remarks)
        readable[row] = was_read
    report.deliver(skip_damaged, "data.skip_damaged=true" if cache else "--skip-damaged")
    return values.reshape(-1, shape.channels, shape.size, shape.size), readable


def _cached(paths: Sequence[Path], shape: Shape, folder: Path) -> tuple[np.ndarray, dict[str, Any]]:
    """The pixels and the index in `folder`. They are made again if they are missing or damaged."""
    pixels = folder / "pixels.uint8"
    with FileLock(folder / storage.LOCK):
        with suppress(OSError, BadInput, KeyError), pixels.open("rb") as stored:
            index = storage.read_record(folder / "index.json")
            values = _mapped(stored)
            if "findings" in index and zlib.crc32(values.data) == index["crc32"]:
                return values, index
        with storage.replacing(pixels) as file:
            index = _write(paths, shape, file)
            values = _mapped(file)
        storage.write_record(folder / "index.json", index | {"crc32": zlib.crc32(values.data)})
    return values, index


def _write(paths: Sequence[Path], shape: Shape, file: IO[bytes]) -> dict[str, Any]:
    """Decode the readable images into `file`. Returns an index of the rows that drew a remark."""
    remarked = []
    for row, (pixels, remarks) in enumerate(decode_all(paths, shape)):
        if pixels is not None:
            file.write(pixels.tobytes())
        if remarks:
            remarked.append((row, pixels is not None, remarks))
    file.flush()
    return {"findings": remarked}


def _mapped(file: Any) -> np.ndarray:
    size = file.seek(0, os.SEEK_END)
    if size == 0:  # An empty file cannot be mapped.
        return np.empty(0, np.uint8)
    return np.asarray(np.memmap(file, mode="r"))


def _key(paths: Sequence[Path], shape: Shape) -> str:
    """A name that changes with the shape, with fbcc's code, and with any file's path, size or times."""
    digest = hashlib.sha256(repr((tuple(shape), code.digests([]))).encode())
    for path in paths:
        digest.update(os.fsencode(path.absolute()))
        with suppress(OSError):  # A dangling link is reported with the other damaged files.
            on_disk = path if path.exists() else archives.holding(path) or path
            status = on_disk.stat()
            digest.update(f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode())
    return digest.hexdigest()[:24]
