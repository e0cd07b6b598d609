"""JSON records. Each carries the number of its format and, since format 2, a checksum."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fbcc.basics.errors import BadInput, NewerFormat
from fbcc.storage.files import write

FORMAT = 3
DEFAULT_ADVICE = "Put back a copy of it. Or delete it, and repeat the command that made it under the same name"

Record = dict[str, Any]


def write_record(path: Path, record: Record) -> None:
    record = {"format": FORMAT, **record}
    write(path, json.dumps(record | {"checksum": _compute_checksum(record)}, indent=1))


def read_record(
    path: Path, migrate: Callable[[Record, int], Record] = lambda record, version: record, advice: str = DEFAULT_ADVICE
) -> Record:
    """Read a record and check that it is intact.

    `migrate` is given the record and its format, and returns it in today's. `advice` ends the message about damage.
    """
    try:
        stored = json.loads(path.read_bytes())
    except ValueError as error:
        raise BadInput(f"{path} is damaged: {error}. {advice}") from error
    record = dict(stored) if isinstance(stored, dict) else {}
    checksum = record.pop("checksum", None)
    expected = _compute_checksum(record)
    version = pop_format(record, path)
    if checksum is None and version > 1:
        raise BadInput(f"{path} is damaged, or was edited: its checksum is missing. {advice}")
    if checksum not in (None, expected):
        raise BadInput(f"{path} is damaged, or was edited: it does not match its checksum. {advice}")
    return migrate(record, version)


def pop_format(record: Any, path: Path) -> int:
    """Remove the format's number from a record and return it. Refuses a format that this release cannot read."""
    version = record.pop("format", None) if isinstance(record, dict) else None
    if not isinstance(version, int):
        raise BadInput(f"{path} is damaged, or was not written by fbcc")
    if version > FORMAT:
        raise NewerFormat(f"{path} has format {version}, and this release reads up to {FORMAT}: upgrade fbcc")
    return version


def _compute_checksum(record: Record) -> str:
    return hashlib.sha256(json.dumps(record).encode()).hexdigest()[:16]
