"""JSON records. Each carries the number of its format and, since format 2, a checksum."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fbcc.basics.errors import BadInput, NewerFormat
from fbcc.storage.files import write

FORMAT = 2
Record = dict[str, Any]


WAY_OUT = "Put back a copy of it. Or delete it, and repeat the command that made it under the same name"


def write_record(path: Path, record: Record) -> None:
    record = {"format": FORMAT, **record}
    write(path, json.dumps(record | {"checksum": _checksum(record)}, indent=1))


def read_record(
    path: Path, migrate: Callable[[Record, int], Record] = lambda record, version: record, way_out: str = WAY_OUT
) -> Record:
    """`migrate` is given the record and its format, and returns it in today's."""
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise BadInput(f"{path} is damaged: {error}. {way_out}") from error
    stored = record.pop("checksum", None) if isinstance(record, dict) else None
    intact, version = stored in (None, _checksum(record)), take_version(record, path)
    if not intact:
        raise BadInput(f"{path} is damaged, or was edited: it does not match its checksum. {way_out}")
    return migrate(record, version)


def _checksum(record: Record) -> str:
    return hashlib.sha256(json.dumps(record).encode()).hexdigest()[:16]


def take_version(record: Any, path: Path) -> int:
    version = record.pop("format", None) if isinstance(record, dict) else None
    if not isinstance(version, int):
        raise BadInput(f"{path} is damaged, or was not written by fbcc")
    if version > FORMAT:
        raise NewerFormat(f"{path} has format {version}, and this release reads up to {FORMAT}: upgrade fbcc")
    return version
