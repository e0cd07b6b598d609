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
from fbcc.data.images.reading_report import ReadingReport
from fbcc.data.images.shape import Shape


def decode_to_disk(
    paths: Sequence[Path], shape: Shape, cache: Path | None, skip_damaged: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the readable files' pixels, mapped from disk, and a mask of which files those are.

    Without a `cache` the pixels go to a file that has no name, so not even a kill leaves them behind.
    """
    if cache:
        pixels, index = _load_or_decode(paths, shape, cache / "decoded" / _compute_cache_key(paths, shape))
    else:
        with (
            storage.errors_as_cannot_write(Path(tempfile.gettempdir(), "the decoded images")),
            tempfile.TemporaryFile() as file,
        ):
            index = _decode_into(paths, shape, file)
            pixels = _memory_map(file)
    report = ReadingReport()
    readable = np.ones(len(paths), bool)
    for row, was_read, remarks in index["findings"]:
        report.add(paths[row], was_read, remarks)
        readable[row] = was_read
    report.warn_or_raise(skip_damaged, "data.skip_damaged=true" if cache else "--skip-damaged")
    return pixels.reshape(-1, shape.channels, shape.size, shape.size), readable


def _load_or_decode(paths: Sequence[Path], shape: Shape, folder: Path) -> tuple[np.ndarray, dict[str, Any]]:
    """Return the pixels and the index that `folder` holds, decoding the files if those are missing or damaged."""
    pixel_file = folder / "pixels.uint8"
    with FileLock(folder / storage.LOCK_FILE):
        with suppress(OSError, BadInput, KeyError), pixel_file.open("rb") as file:
            index = storage.read_record(folder / "index.json")
            pixels = _memory_map(file)
            if "findings" in index and zlib.crc32(pixels.data) == index["crc32"]:
                return pixels, index
        with storage.open_atomic(pixel_file) as file:
            index = _decode_into(paths, shape, file)
            pixels = _memory_map(file)
        storage.write_record(folder / "index.json", index | {"crc32": zlib.crc32(pixels.data)})
    return pixels, index


def _decode_into(paths: Sequence[Path], shape: Shape, file: IO[bytes]) -> dict[str, Any]:
    """Decode the readable images into `file`, and return an index of the images that have remarks."""
    findings = []
    for row, (pixels, remarks) in enumerate(decode_all(paths, shape)):
        if pixels is not None:
            file.write(pixels.tobytes())
        if remarks:
            findings.append((row, pixels is not None, remarks))
    file.flush()
    return {"findings": findings}


def _memory_map(file: Any) -> np.ndarray:
    if file.seek(0, os.SEEK_END) == 0:  # An empty file cannot be mapped.
        return np.empty(0, np.uint8)
    return np.asarray(np.memmap(file, mode="r"))


def _compute_cache_key(paths: Sequence[Path], shape: Shape) -> str:
    """Return a name that changes with the shape, with fbcc's code, and with any file's path, size or times."""
    digest = hashlib.sha256(repr((tuple(shape), code.compute_digests([]))).encode())
    for path in paths:
        digest.update(os.fsencode(path.absolute()))
        with suppress(OSError):  # A dangling link is reported with the other damaged files.
            on_disk = path if path.exists() else archives.find_enclosing_zip(path) or path
            status = on_disk.stat()
            digest.update(f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode())
    return digest.hexdigest()[:24]
