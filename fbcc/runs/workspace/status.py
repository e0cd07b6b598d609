"""How far the work in a workspace is. It reads files alone, so it works from any terminal or machine."""

import time
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

from fbcc.evaluation import results
from fbcc.runs import identity, progress_file, tracebacks
from fbcc.runs.workspace import walk
from fbcc.runs.workspace.walk import StoredRun

Status = dict[str, Any]


def read_status(folder: Path) -> Status:
    kind, progress, runs = walk.get_kind(folder), progress_file.read(folder), _read_runs(folder)
    total = max(len(runs), progress.get("total", 0))
    done = sum(run["share"] for run in runs)
    has_result = (folder / ("report.html" if kind == "study" else "result.json")).exists()
    state, reason = walk.read_state(folder, is_complete=progress.get("complete", has_result))
    seconds_left = progress.get("seconds_left") if kind == "run" else _estimate_seconds_left(progress, done, total)
    share = done / max(total, 1)
    if budget := progress.get("budget"):
        seconds_left = max(0.0, budget["left"] - (time.time() - budget["at"] if state == "running" else 0))
        share = 1 - seconds_left / budget["seconds"]
    searches = [folder.parents[1] / "searches" / name for name in progress.get("searches", ())]
    settings = identity.read_identity(folder)
    metric = progress.get("metric") or next(iter(settings.get("objective", ())), None)
    ended_trials = sum(run["kind"] == "trial" and run["state"] not in ("running", "stopped") for run in runs)
    return {
        "name": folder.name,
        "resumes_as": progress.get("resumes_as", folder.name),
        "kind": kind,
        "began": (folder / identity.IDENTITY).stat().st_mtime,
        "data": progress.get("data") or settings.get("data.name"),  # Releases before 0.5 noted neither.
        "method": progress.get("method") or settings.get("method.name"),
        "command": progress.get("command"),
        "state": state,
        "stage": progress.get("stage") if state != "complete" else None,
        "share": 1.0 if state == "complete" else share,
        "trials": {"ended": ended_trials, "total": progress.get("trials")} if kind == "search" else None,
        "runs": {"total": total, **Counter(run["state"] for run in runs)},
        "seconds_left": seconds_left if state == "running" else None,
        "best": _find_best(runs, metric) if progress.get("is_ranked", True) else None,
        "searches": [read_status(search) for search in searches if identity.has_begun(search)],
        "running": [{key: run[key] for key in ("name", "task", "share")} for run in runs if run["state"] == "running"],
        "failures": [
            {key: run[key] for key in ("name", "reason", "traceback")} for run in runs if run["state"] == "failed"
        ],
        "reason": reason,
        "outcome": progress.get("outcome") if state == "complete" else None,
    }


def count_done(folder: Path) -> float:
    """Count the runs that are done, with the parts of unfinished ones."""
    return sum(run["share"] for run in _read_runs(folder))


def _estimate_seconds_left(progress: dict[str, Any], done: float, total: int) -> float | None:
    """Extrapolate the pace since the experiment started, which takes in shared prefixes and every overhead."""
    gained = done - progress.get("done_before", done)
    return (time.time() - progress["started"]) * (total - done) / gained if gained > 0 else None


def _read_runs(folder: Path) -> list[Status]:
    """Read the status of each run, except for those that a study no longer asks for."""
    runs = walk.list_runs(folder)
    wanted = progress_file.read(folder).get("folders")
    if wanted is not None:
        runs = [run for run in runs if f"{run.folder.parent.name}/{run.folder.name}" in wanted]
    return [_read_run(run) for run in runs]


def _read_run(run: StoredRun) -> Status:
    progress, (state, reason) = progress_file.read(run.folder), run.read_state()
    is_ranked = state == "complete" and run.kind not in ("rerun", "untrained")
    return {
        "name": run.name,
        "kind": run.kind,
        "ranked_as": run.variant or run.folder.name,
        "state": state,
        "task": progress.get("task"),
        "share": progress.get("share", 0.0) if state in ("running", "stopped") else 1.0,
        "reason": reason,
        "traceback": tracebacks.find(run.folder) if state != "complete" else None,
        "metrics": results.flatten_metrics(run.read_result()) if is_ranked else {},
    }


def _find_best(runs: list[Status], metric: str | None) -> dict[str, Any] | None:
    """Return the best trial, or the variant with the best mean."""
    metric = metric or next((name for run in runs for name in results.DEFAULT_METRICS if name in run["metrics"]), None)
    values = defaultdict(list)
    for run in (run for run in runs if metric in run["metrics"]):
        values[run["ranked_as"]].append(run["metrics"][metric])
    if not (metric and values):
        return None
    sign = results.metric_sign(metric)
    name = max(values, key=lambda name: sign * fmean(values[name]))
    return {"name": name, "metric": metric, "value": fmean(values[name]), "n": len(values[name])}
