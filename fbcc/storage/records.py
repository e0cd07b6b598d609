"""JSON records. Each carries the number of its format."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fbcc.basics.errors import BadInput
from fbcc.storage.files import write

FORMAT = 2
Record = dict[str, Any]


def write_record(path: Path, record: Record) -> None:
    write(path, json.dumps({"format": FORMAT, **record}, indent=1))


def read_record(path: Path, migrate: Callable[[Record, int], Record] = lambda record, version: record) -> Record:
    """`migrate` is given the record and its format, and returns it in today's."""
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise BadInput(f"{path} is damaged: {error}") from error
    return migrate(record, take_version(record, path))


def take_version(record: Any, path: Path) -> int:
    version = record.pop("format", None) if isinstance(record, dict) else None
    if not isinstance(version, int):
        raise BadInput(f"{path} was not written by fbcc")
    if version > FORMAT:
        raise BadInput(f"{path} has format {version}, and this release reads up to {FORMAT}: upgrade fbcc")
    return version
