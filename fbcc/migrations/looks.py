"""Recovering the looks of a search of format 1 or 2, which stored none."""

from pathlib import Path

from fbcc import storage
from fbcc.storage.records import Record


def recover_looks(search: Path) -> Record:
    """Return the record that looks.json would hold. A search that finished took one look, and any other took none."""
    if not (search / "result.json").exists():
        return {"candidates": [], "seeds": []}
    _base, *rivals = storage.read_record(search / "result.json")["candidates"]
    return {"candidates": [sorted(f"trial-{rival['trial']:03d}" for rival in rivals)], "seeds": []}
