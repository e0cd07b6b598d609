"""`fbcc status`."""

import logging
import time

from fbcc.basics.errors import BadInput
from fbcc.cli.console import Output, format_table
from fbcc.runs.workspace import status, status_text, walk
from fbcc.runs.workspace.status import Status
from fbcc.storage.workspace import Workspace

log = logging.getLogger(__name__)

POLL_SECONDS = 5
SECONDS_TO_BEGIN = 120


def run(name: str | None, watch: bool, workspace_folder: str, output: Output) -> None:
    """Print the state of all work, newest first, or of the work with this name.

    Watching ends when nothing is running any more. With --json, only that last state is printed.
    """
    workspace = Workspace.locate(workspace_folder)
    if watch and name:
        _wait_until_begun(name, workspace)
    last_text = None
    while True:
        statuses = [status.read_status(folder) for folder in reversed(walk.list_work(workspace, name))]
        text = "\n\n".join(map(_describe_in_detail, statuses)) if name else _describe_all(statuses)
        if not (watch and any(work["state"] == "running" for work in statuses)):
            break
        if text != last_text:
            output.print_progress(text)
            last_text = text
        time.sleep(POLL_SECONDS)
    output.print_result(statuses[0] if name else {"work": statuses}, text)


def _wait_until_begun(name: str, workspace: Workspace) -> None:
    """Wait a while for work that was only just launched. It has no folder until it has read its data and has Ray."""
    for second in range(SECONDS_TO_BEGIN):
        try:
            walk.list_work(workspace, name)
            return
        except BadInput as error:
            if second == 0:
                log.info("Waiting up to %d s for it to begin. So far %s", SECONDS_TO_BEGIN, error)
            time.sleep(1)


def _describe_all(statuses: list[Status]) -> str:
    if not statuses:
        return "Nothing has run here."
    rows = [["name", "kind", "began", "data", "method", "outcome"]]
    for work in statuses:
        began = time.strftime("%Y-%m-%d %H:%M", time.localtime(work["began"]))
        rows.append([work["name"], work["kind"], began, work["data"], work["method"], status_text.summarise(work)])
    return format_table(rows, text_columns=len(rows[0]))


def _describe_in_detail(work: Status) -> str:
    lines = status_text.describe_progress(work)
    lines += [f"Running: {run['name']}, task {run['task'] or 1}, {run['share']:.0%}" for run in work["running"]]
    for run in work["failures"]:
        lines.append(f"Failed: {run['name']}: {run['reason']}")
        if run["traceback"]:
            lines.append(f"  Traceback: {run['traceback']}")
    if work["command"]:
        lines.append(f"Command: {work['command']}")
    if work["outcome"]:
        lines.append(work["outcome"])
    return "\n".join(lines)
