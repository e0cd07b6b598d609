"""`fbcc inspect`: finding the run that a user means, and writing its page."""

from pathlib import Path
from typing import Any

import yaml

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.reports.document import Document, render_page
from fbcc.runs import tracebacks
from fbcc.runs.identity import has_begun
from fbcc.runs.inspection.document import build_document
from fbcc.runs.inspection.findings import Findings
from fbcc.runs.inspection.pictures import make_strips
from fbcc.runs.streams import Streams
from fbcc.runs.workspace import walk
from fbcc.runs.workspace.walk import StoredRun
from fbcc.storage.workspace import Workspace
from fbcc.tracking.record import INSPECTION_FILE
from fbcc.training import checkpoints


def inspect(name: str, workspace: Workspace) -> tuple[dict[str, Any], Document]:
    """Write the page of a run, or of a search's winner. Returns what `--json` prints, and the page's content."""
    work, run = _find_run(name, workspace)
    findings = Findings.collect(run.folder, checkpoints.read_history(run.folder / "checkpoints"))
    document = build_document(run.name if work == run.folder else f"{work.name}: {run.name}", findings)
    state, reason = run.read_state()
    if state != "complete":
        ending = f"Its state is {state}{f': {reason}' if reason else ''}{tracebacks.point_to(run.folder)}."
        document = document._replace(outcome=[ending, *document.outcome])
    if findings.confusions:
        document = _add_pictures(document, findings, run.folder, Workspace(work.parents[1]))
    page = run.folder / INSPECTION_FILE
    storage.write(page, render_page(document))
    about = {"folder": str(run.folder), "state": state, "reason": reason, "outcome": document.outcome}
    return about | findings.summarise() | {"page": str(page)}, document


def _add_pictures(document: Document, findings: Findings, folder: Path, workspace: Workspace) -> Document:
    data = yaml.safe_load((folder / "config.yaml").read_bytes())["data"]
    try:
        return document._replace(strips=make_strips(findings.confusions, data, Streams(workspace)))
    except BadInput as error:
        return document._replace(notes=[*document.notes, f"There are no pictures: {error}"])


def _find_run(name: str, workspace: Workspace) -> tuple[Path, StoredRun]:
    """Return the folder of the run, search or study, and the run in it."""
    places = [storage.to_path(name), *([workspace.root / name] if "://" not in name else [])]
    folder = next(filter(has_begun, places), None) or walk.list_work(workspace, name)[-1]
    folder = folder.resolve() if storage.is_local(folder) else folder
    around = [place for place in [folder, *folder.parents[:2]] if place.parent.name in walk.KINDS and has_begun(place)]
    if not around or walk.get_kind(around[-1]) == "run":  # It may have been copied out of its workspace.
        return folder, StoredRun("run", folder)
    work = around[-1]
    if folder == work and walk.get_kind(work) == "search" and (work / "result.json").exists():
        model = storage.read_record(work / "result.json")["best"]["model"]
        folder = work / "runs" / Path(model).parent.name
    runs = [run for run in walk.list_runs(work) if has_begun(run.folder)]
    if found := next((run for run in runs if run.folder == folder), None):
        return work, found
    example = f", such as {runs[0].folder}" if runs else ", once one has begun"
    raise BadInput(f"{work.name} is a {walk.get_kind(work)}. Give the folder of one of its runs{example}")
