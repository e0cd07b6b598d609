"""Bringing the plans of older runs, searches and studies up to today's format."""

from fbcc.storage.records import Record


def identity(record: Record, version: int) -> Record:
    """identity.json."""
    if version > 1:
        return record
    if record["method.name"] == "fbcc" and record["teacher.pretrained"] and not record["teacher.fine_tune"]:
        record = {key: value for key, value in record.items() if not key.startswith("method.")}
        record["method.name"] = "frozen"
    return record | {"the plug-ins' code": {}}
