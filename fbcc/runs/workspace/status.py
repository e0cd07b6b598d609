"""How far the work in a workspace is. It reads files alone, so it works from any terminal or machine."""

import time
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

from fbcc import storage
from fbcc.evaluation import results
from fbcc.runs import identity, progress_file
from fbcc.runs.workspace import walk
from fbcc.runs.workspace.walk import StoredRun, folders

__all__ = ["Status", "done_in", "folders", "of"]

Status = dict[str, Any]


def of(folder: Path) -> Status:
    kind, progress, runs = walk.kind_of(folder), progress_file.read(folder), _runs(folder)
    total = max(len(runs), progress.get("total", 0))
    done = sum(run["share"] for run in runs)
    if kind == "run":
        state, seconds_left = runs[0]["state"], progress.get("seconds_left")
    else:
        reported = (folder / ("result.json" if kind == "search" else "report.html")).exists()
        state = _state(folder, progress, complete=progress.get("complete", reported))
        seconds_left = _seconds_left(progress, done, total)
    share = done / max(total, 1)
    if budget := progress.get("budget"):
        seconds_left = max(0.0, budget["left"] - (time.time() - budget["at"] if state == "running" else 0))
        share = 1 - seconds_left / budget["seconds"]
    searches = [folder.parents[1] / "searches" / name for name in progress.get("searches", ())]
    metric = progress.get("metric") or next(iter(identity.stored(folder).get("objective", ())), None)
    return {
        "name": folder.name,
        "resumes_as": progress.get("resumes_as", folder.name),
        "kind": kind,
        "state": state,
        "share": 1.0 if state == "complete" else share,
        "runs": {"total": total, **Counter(run["state"] for run in runs)},
        "seconds_left": seconds_left if state == "running" else None,
        "best": _best(runs, metric),
        "searches": [of(search) for search in searches if identity.has_begun(search)],
        "running": [{key: run[key] for key in ("name", "task", "share")} for run in runs if run["state"] == "running"],
        "failures": [{key: run[key] for key in ("name", "reason")} for run in runs if run["state"] == "failed"],
        "reason": progress.get("reason") if state == "failed" else None,
        "outcome": progress.get("outcome") if state == "complete" else None,
    }


def done_in(folder: Path) -> float:
    """How many runs are done, counting the parts of unfinished ones."""
    return sum(run["share"] for run in _runs(folder))


def _seconds_left(progress: dict[str, Any], done: float, total: int) -> float | None:
    """At the pace since the group started, which takes in shared prefixes and every overhead."""
    gained = done - progress.get("done_before", done)
    return (time.time() - progress["started"]) * (total - done) / gained if gained > 0 else None


def _state(folder: Path, progress: dict[str, Any], *, complete: bool) -> str:
    if storage.is_held(folder):
        return "running"
    if complete:
        return "complete"
    return "failed" if progress.get("reason") else "stopped"


def _runs(folder: Path) -> list[Status]:
    """Without the runs that a study no longer asks for."""
    runs = walk.runs_in(folder)
    wanted = progress_file.read(folder).get("folders")
    if wanted is not None:
        runs = [run for run in runs if f"{run.folder.parent.name}/{run.folder.name}" in wanted]
    return [_run(run) for run in runs]


def _run(run: StoredRun) -> Status:
    progress = progress_file.read(run.folder)
    state = _state(run.folder, progress, complete=run.finished)
    ended = run.ending or state in ("complete", "failed")
    is_ranked = state == "complete" and run.kind != "rerun"
    return {
        "name": run.name,
        "ranked_as": run.variant or run.folder.name,
        "state": state,
        "task": progress.get("task"),
        "share": 1.0 if ended else progress.get("share", 0.0),
        "reason": progress.get("reason"),
        "metrics": results.metrics(run.result()) if is_ranked else {},
    } | run.ending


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
