"""Recovering the looks of a search of format 1 or 2, or of a study from before release 0.4. Those stored none."""

from pathlib import Path

from fbcc import storage
from fbcc.migrations.plans import read_report_rows
from fbcc.storage.records import Record


def recover_looks(folder: Path) -> Record:
    """Return the record that looks.json would hold. Work that has a report took one look, and any other took none."""
    if (folder / "result.json").exists():
        _base, *rivals = storage.read_record(folder / "result.json")["candidates"]
        return {"candidates": [sorted(f"trial-{rival['trial']:03d}" for rival in rivals)], "seeds": []}
    seeds = max((int(row["n"]) + int(row["failed"] or 0) for row in read_report_rows(folder)), default=0)
    return {"candidates": [], "seeds": [], "totals": [seeds] if seeds > 1 else []}
