"""Bringing the records in an older workspace up to today's format."""

from pathlib import Path

from fbcc import storage
from fbcc.basics.version import EARLIER_VERSION
from fbcc.migrations import definitions
from fbcc.storage.records import Record

CODE = "the plug-ins' code"


def identity(record: Record, version: int) -> Record:
    """Upgrade the record in identity.json."""
    if version == 1:
        record = record | {CODE: {}}
        if record["method.name"] == "fbcc" and record["teacher.pretrained"] and not record["teacher.fine_tune"]:
            record = {key: value for key, value in record.items() if not key.startswith("method.")}
            record["method.name"] = "frozen"
    if version == 2 and CODE in record:
        record = record | {CODE: definitions.upgrade_plugin_versions(record[CODE])}
    return record


def result(record: Record, version: int) -> Record:
    """Upgrade a run's result.json."""
    return {"versions": [EARLIER_VERSION], "weights": None} | record


def candidate(record: Record) -> Record:
    """Upgrade an entry of `candidates` in a search's result."""
    return {"seeds": record["selection"]["n"] if record["selection"] else 0} | record


def read_variant(folder: Path) -> Record:
    """Read variant.json. Format 1 kept a variant's name only in its folder's, without punctuation."""
    if not (folder / "variant.json").exists():
        return {"name": folder.name.rpartition("_")[0]}
    return storage.read_record(folder / "variant.json")
