"""`fbcc status`."""

import time
from datetime import timedelta

from fbcc.cli.console import Output, table
from fbcc.evaluation.results import shown
from fbcc.runs.workspace import status, walk
from fbcc.runs.workspace.status import Status
from fbcc.storage.workspace import Workspace

SECONDS_BETWEEN_LOOKS = 5


def run(name: str | None, watch: bool, place: str, output: Output) -> None:
    """Print the state of all work, or of the work with this name.

    Watching ends when nothing is running any more. With --json, only that last state is printed.
    """
    workspace = Workspace.at(place)
    last_text = None
    while True:
        statuses = [status.read_status(folder) for folder in walk.list_work(workspace, name)]
        text = "\n\n".join(map(_details, statuses)) if name else _listing(statuses)
        if not (watch and any(work["state"] == "running" for work in statuses)):
            break
        if text != last_text:
            output.progress(text)
            last_text = text
        time.sleep(SECONDS_BETWEEN_LOOKS)
    output.result(statuses[-1] if name else {"work": statuses}, text)


def _listing(statuses: list[Status]) -> str:
    if not statuses:
        return "Nothing has run here."
    rows: list[list[object]] = [["name", "kind", "state", "done", "failed", "left", "best"]]
    for work in statuses:
        done = f"{work['share']:.0%}"
        rows.append([work["name"], work["kind"], work["state"], done, len(work["failures"]), _left(work), _best(work)])
    return table(rows)


def _details(work: Status) -> str:
    has_many_runs = work["kind"] != "run"
    lines = [f"The {work['kind']} {work['name']}: {work['state']}, {work['share']:.0%} done"]
    if has_many_runs:
        counts = ", ".join(f"{count} {state}" for state, count in work["runs"].items() if state != "total")
        lines.append(f"Runs: {counts or 'none begun'}, of {work['runs']['total']}")
    lines += [f"Search {own['name']}: {own['state']}, {own['share']:.0%} done" for own in work["searches"]]
    if work["state"] == "running":
        lines.append(f"Time left: {_left(work)}")
    if work["best"]:
        lines.append(f"Best so far: {_best(work)}")
    lines += [f"Running: {run['name']}, task {run['task'] or 1}, {run['share']:.0%}" for run in work["running"]]
    lines += [f"Failed: {run['name']}: {run['reason']}" for run in work["failures"]]
    if has_many_runs and work["reason"]:
        lines.append(f"It stopped because: {work['reason']}")
    if work["state"] in ("stopped", "failed"):
        lines.append(f"To go on, repeat its command with name={work['resumes_as']}")
    if work["outcome"]:
        lines.append(work["outcome"])
    return "\n".join(lines)


def _left(work: Status) -> str:
    return "-" if work["seconds_left"] is None else str(timedelta(seconds=round(work["seconds_left"])))


def _best(work: Status) -> str:
    best = work["best"]
    if not best:
        return "-"
    score = f"{best['metric']} {shown(best['value'], best['metric'])}"
    return score if work["kind"] == "run" else f"{best['name']}, {score}"
