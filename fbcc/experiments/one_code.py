"""A verdict compares only runs that one learning code made, or it could be a verdict on an upgrade.

No run is ever replaced. One that must be made again gets a second folder, whose name ends with today's code.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fbcc.basics.version import learning_digest
from fbcc.runs.identity import has_begun
from fbcc.runs.key import read_learning_code
from fbcc.runs.run import Run

MARK = ".code-"


def place_under_one_code(runs: Sequence[Run]) -> list[Run]:
    """Return the runs in the folders of today's code, unless an earlier code has finished every one of them."""
    today = learning_digest()
    stored = [_find_folders_by_code(run) for run in runs]
    finished = [{code for code, folder in folders.items() if (folder / "result.json").exists()} for folders in stored]
    complete = sorted(filter(None, set.intersection(*finished))) if runs else []
    code = complete[-1] if complete and not any(today in folders for folders in stored) else today
    placed = []
    for run, folders in zip(runs, stored, strict=True):
        new_folder = run.folder.with_name(f"{run.folder.name}{MARK}{today}") if folders else run.folder
        placed.append(replace(run, folder=folders.get(code, new_folder)))
    return placed


def _find_folders_by_code(run: Run) -> dict[str | None, Path]:
    if not has_begun(run.folder):
        return {}
    again = filter(has_begun, run.folder.parent.glob(f"{run.folder.name}{MARK}*"))
    return {read_learning_code(folder): folder for folder in (run.folder, *again)}
