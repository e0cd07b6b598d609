"""`fbcc status`."""

import time
from datetime import timedelta

from fbcc.cli.console import Output, table
from fbcc.storage.workspace import Workspace
from fbcc.tracking import database
from fbcc.training.results import shown
from fbcc.workspace import status
from fbcc.workspace.status import Status

SECONDS_BETWEEN_LOOKS = 5


def run(name: str | None, watch: bool, place: str, output: Output) -> None:
    """Watching ends when nothing is running any more. With --json, only that last state is printed."""
    workspace, said = Workspace.at(place), None
    database.follow_move(workspace.root)
    while True:
        found = [status.of(folder) for folder in status.folders(workspace, name)]
        text = "\n\n".join(map(_whole, found)) if name else _listing(found)
        if not (watch and any(each["state"] == "running" for each in found)):
            break
        if text != said:
            output.progress(said := text)
        time.sleep(SECONDS_BETWEEN_LOOKS)
    output.result(found[-1] if name else {"work": found}, text)


def _listing(found: list[Status]) -> str:
    rows = [
        [
            each["name"],
            each["kind"],
            each["state"],
            f"{each['share']:.0%}",
            len(each["failures"]),
            _left(each),
            _best(each),
        ]
        for each in found
    ]
    return (
        table([["name", "kind", "state", "done", "failed", "left", "best"], *rows]) if rows else "Nothing has run here."
    )


def _whole(found: Status) -> str:
    counts = ", ".join(f"{count} {state}" for state, count in found["runs"].items() if state != "total")
    lines = [f"The {found['kind']} {found['name']}: {found['state']}, {found['share']:.0%} done"]
    lines += [f"Runs: {counts or 'none begun'}, of {found['runs']['total']}"] * (found["kind"] != "run")
    lines += [f"Time left: {_left(found)}"] * (found["state"] == "running")
    lines += [f"Best so far: {_best(found)}"] * bool(found["best"])
    lines += [f"Running: {run['name']}, task {run['task'] or 1}, {run['share']:.0%}" for run in found["running"]]
    lines += [f"Failed: {run['name']}: {run['reason']}" for run in found["failures"]]
    lines += [f"It stopped because: {found['reason']}"] * bool(found["reason"] and found["kind"] != "run")
    lines += [f"To go on, repeat its command with name={found['name']}"] * (found["state"] in ("stopped", "failed"))
    return "\n".join([*lines, *filter(None, [found["outcome"]])])


def _left(found: Status) -> str:
    return "-" if found["seconds_left"] is None else str(timedelta(seconds=round(found["seconds_left"])))


def _best(found: Status) -> str:
    if not (best := found["best"]):
        return "-"
    score = f"{best['metric']} {shown(best['value'], best['metric'])}"
    return score if found["kind"] == "run" else f"{best['name']}, {score}"
