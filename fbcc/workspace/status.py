"""How far the work in a workspace is. It reads files alone, so it works from any terminal or machine."""

import time
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.config.keys import nearest
from fbcc.runs import identity, progress_file
from fbcc.runs.identity import IDENTITY
from fbcc.storage.workspace import Workspace
from fbcc.training import results
from fbcc.workspace.listing import variant_in

Status = dict[str, Any]
KINDS = {"runs": "run", "searches": "search", "studies": "study"}


def folders(workspace: Workspace, name: str | None = None) -> list[Path]:
    """Of every run, search and study, oldest first, or of those with this name."""
    workspace.require_present()
    files = [file for kind in KINDS for file in workspace.root.glob(f"{kind}/*/{IDENTITY}")]
    found = [file.parent for file in sorted(files, key=lambda file: file.stat().st_mtime)]
    if name is not None and name not in (names := [folder.name for folder in found]):
        raise BadInput(f"there is nothing called {name!r} in {workspace.root}.{nearest(name, names)}")
    return [folder for folder in found if name in (None, folder.name)]


def of(folder: Path) -> Status:
    kind, noted = KINDS[folder.parent.name], progress_file.read(folder)
    if kind == "run":
        runs = [own := _run(folder, folder.name)]
        state, left = own["state"], noted.get("seconds_left")
    else:
        runs = _trials(folder) if kind == "search" else _seeds(folder, noted.get("folders"))
        ended = (folder / ("result.json" if kind == "search" else "report.html")).exists()
        state = _state(folder, noted.get("complete", ended), noted)
    total = max(len(runs), noted.get("total", 0))
    done = sum(run["share"] for run in runs)
    if kind != "run":  # At the pace since it started, which takes in shared prefixes and every overhead.
        gained = done - noted.get("done_before", done)
        left = (time.time() - noted["started"]) * (total - done) / gained if gained > 0 else None
    return {
        "name": folder.name,
        "kind": kind,
        "state": state,
        "share": 1.0 if state == "complete" else done / max(total, 1),
        "runs": {"total": total, **Counter(run["state"] for run in runs)},
        "seconds_left": left if state == "running" else None,
        "best": _best(runs, noted.get("metric") or next(iter(identity.stored(folder).get("objective", ())), None)),
        "running": [{key: run[key] for key in ("name", "task", "share")} for run in runs if run["state"] == "running"],
        "failures": [{key: run[key] for key in ("name", "reason")} for run in runs if run["state"] == "failed"],
        "reason": noted.get("reason") if state == "failed" else None,
        "outcome": noted.get("outcome") if state == "complete" else None,
    }


def done_in(folder: Path) -> float:
    """In runs, counting the parts of unfinished ones."""
    runs = (
        _trials(folder)
        if folder.parent.name == "searches"
        else _seeds(folder, progress_file.read(folder).get("folders"))
    )
    return sum(run["share"] for run in runs)


def _state(folder: Path, complete: bool, noted: dict[str, Any]) -> str:
    if storage.is_held(folder):
        return "running"
    return "complete" if complete else "failed" if noted.get("reason") else "stopped"


def _run(folder: Path, name: str, ranked_as: str | None = None) -> Status:
    noted, result = progress_file.read(folder), folder / "result.json"
    state = _state(folder, result.exists(), noted)
    return {
        "name": name,
        "ranked_as": ranked_as or name,
        "state": state,
        "task": noted.get("task"),
        "share": 1.0 if state in ("complete", "failed") else noted.get("share", 0.0),
        "reason": noted.get("reason"),
        "metrics": results.metrics(storage.read_record(result)) if state == "complete" else {},
    }


def _trials(search: Path) -> list[Status]:
    found = []
    for file in sorted(search.glob("trials/trial-*.json"), key=str):
        trial, run = storage.read_record(file), _run(search / "runs" / file.stem, file.stem)
        found.append(
            run
            if trial["state"] == "running"
            else run | {"share": 1.0, "state": trial["state"], "reason": trial["reason"]}
        )
    reruns = sorted(search.glob(f"runs/trial-*-seed-*/{IDENTITY}"), key=str)
    return found + [_run(file.parent, file.parent.name) | {"metrics": {}} for file in reruns]


def _seeds(study: Path, wanted: list[str] | None) -> list[Status]:
    begun = sorted((file.parent for file in study.glob(f"*/seed-*/{IDENTITY}")), key=str)
    return [
        _run(folder, f"{variant}, {folder.name}", variant)
        for folder in begun
        if wanted is None or f"{folder.parent.name}/{folder.name}" in wanted
        for variant in [variant_in(folder.parent)]
    ]


def _best(runs: list[Status], metric: str | None) -> dict[str, Any] | None:
    """The best trial, or the variant with the best mean."""
    metric = metric or next((name for run in runs for name in results.USUAL if name in run["metrics"]), None)
    values = defaultdict(list)
    for run in (run for run in runs if metric in run["metrics"]):
        values[run["ranked_as"]].append(run["metrics"][metric])
    if not (metric and values):
        return None
    sign = results.sign(metric)
    name = max(values, key=lambda name: sign * fmean(values[name]))
    return {"name": name, "metric": metric, "value": fmean(values[name]), "n": len(values[name])}
