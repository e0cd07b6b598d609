"""`fbcc status`."""

import time

from fbcc.cli.console import Output, format_duration, format_table
from fbcc.evaluation.results import format_metric
from fbcc.runs.workspace import status, walk
from fbcc.runs.workspace.status import Status
from fbcc.storage.workspace import Workspace

POLL_SECONDS = 5


def run(name: str | None, watch: bool, workspace_folder: str, output: Output) -> None:
    """Print the state of all work, or of the work with this name.

    Watching ends when nothing is running any more. With --json, only that last state is printed.
    """
    workspace = Workspace.locate(workspace_folder)
    last_text = None
    while True:
        statuses = [status.read_status(folder) for folder in walk.list_work(workspace, name)]
        text = "\n\n".join(map(_describe_in_detail, statuses)) if name else _describe_all(statuses)
        if not (watch and any(work["state"] == "running" for work in statuses)):
            break
        if text != last_text:
            output.print_progress(text)
            last_text = text
        time.sleep(POLL_SECONDS)
    output.print_result(statuses[-1] if name else {"work": statuses}, text)


def _describe_all(statuses: list[Status]) -> str:
    if not statuses:
        return "Nothing has run here."
    rows: list[list[object]] = [["name", "kind", "state", "done", "failed", "left", "best"]]
    for work in statuses:
        done = f"{work['share']:.0%}"
        left = format_duration(work["seconds_left"])
        rows.append([work["name"], work["kind"], work["state"], done, len(work["failures"]), left, _format_best(work)])
    return format_table(rows)


def _describe_in_detail(work: Status) -> str:
    is_experiment = work["kind"] != "run"
    lines = [f"The {work['kind']} {work['name']}: {work['state']}, {work['share']:.0%} done"]
    if is_experiment:
        counts = ", ".join(f"{count} {state}" for state, count in work["runs"].items() if state != "total")
        lines.append(f"Runs: {counts or 'none begun'}, of {work['runs']['total']}")
    lines += [f"Search {search['name']}: {search['state']}, {search['share']:.0%} done" for search in work["searches"]]
    if work["state"] == "running":
        lines.append(f"Time left: {format_duration(work['seconds_left'])}")
    if work["best"]:
        lines.append(f"Best so far: {_format_best(work)}")
    lines += [f"Running: {run['name']}, task {run['task'] or 1}, {run['share']:.0%}" for run in work["running"]]
    for run in work["failures"]:
        lines.append(f"Failed: {run['name']}: {run['reason']}")
        if run["traceback"]:
            lines.append(f"  Traceback: {run['traceback']}")
    if is_experiment and work["reason"]:
        lines.append(f"It stopped because: {work['reason']}")
    if work["state"] in ("stopped", "failed"):
        lines.append(f"To go on, repeat its command with name={work['resumes_as']}")
    if work["outcome"]:
        lines.append(work["outcome"])
    return "\n".join(lines)


def _format_best(work: Status) -> str:
    best = work["best"]
    if not best:
        return "-"
    score = f"{best['metric']} {format_metric(best['value'], best['metric'])}"
    return score if work["kind"] == "run" else f"{best['name']}, {score}"
