"""`fbcc rm`."""

import logging

import typer

from fbcc.basics.wording import abbreviate_list, format_count
from fbcc.cli.console import Output, format_megabytes
from fbcc.runs.workspace import removing
from fbcc.runs.workspace.removing import Removal
from fbcc.storage.workspace import Workspace

log = logging.getLogger(__name__)


def run(names: list[str], workspace: Workspace, output: Output, *, dry_run: bool, asks: bool) -> None:
    """List what would be deleted, and then delete it if the user agrees."""
    removals = removing.plan_removals(names, workspace)
    for removal in removals:
        log.info("%s", _describe(removal))
    if not dry_run:
        if asks:
            typer.confirm("Delete all of that, for good?", abort=True, err=True)
        removing.remove(removals, workspace)
    size = sum(removal.size for removal in removals)
    work = [
        {
            "name": removal.folder.name,
            "kind": removal.kind,
            "paths": list(map(str, removal.files)),
            "kept": list(map(str, removal.kept)),
            "run_ids": removal.run_ids,
        }
        for removal in removals
    ]
    text = f"{'Would delete' if dry_run else 'Deleted'} {format_megabytes(size)}."
    output.print_result({"deleted": not dry_run, "bytes": size, "work": work}, text)


def _describe(removal: Removal) -> str:
    files = f"{format_count(len(removal.files), 'file')} ({format_megabytes(removal.size)}) in {removal.folder}"
    text = f"{removal.title}: {files}, and {format_count(len(removal.run_ids), 'run')} in MLflow"
    if removal.kept:
        text += f"\n  These are not fbcc's, and stay: {abbreviate_list(removal.kept)}"
    return text
