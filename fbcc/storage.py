"""Files that appear whole or not at all, and the version stamp that every stored format carries."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout

from fbcc.errors import BadInput

FORMAT = 1
LOCK = ".lock"


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes `path`'s place only if the block completes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write(path: Path, content: bytes | str) -> None:
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def require_writable(path: Path) -> None:
    """Refuse a place for output before the work that would fill it."""
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise BadInput(f"cannot write a file at {path}")


def write_record(path: Path, record: dict[str, Any]) -> None:
    write(path, json.dumps({"format": FORMAT, **record}, indent=1))


def read_record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise BadInput(f"{path} is damaged: {error}") from error
    return without_version(record, path)


def without_version(record: Any, path: Path) -> dict[str, Any]:
    version = record.pop("format", None) if isinstance(record, dict) else None
    if not isinstance(version, int):
        raise BadInput(f"{path} was not written by fbcc")
    if version > FORMAT:
        raise BadInput(f"{path} has format {version}, and this release reads up to {FORMAT}: upgrade fbcc")
    return record


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Claim a folder for this process. The system drops the claim if the process dies."""
    lock = FileLock(folder / LOCK)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise BadInput(f"another fbcc process is writing to {folder}: wait for it to end") from None
    except OSError as error:
        raise BadInput(f"cannot write to {folder}: {error.strerror}") from error
    try:
        yield
    finally:
        lock.release()
