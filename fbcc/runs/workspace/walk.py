"""Finding the work in a workspace. This is the one reader that knows where searches and studies keep their runs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.config.keys import did_you_mean
from fbcc.migrations import workspaces as migrations
from fbcc.runs import progress_file
from fbcc.runs.identity import IDENTITY, is_half_removed
from fbcc.storage.records import Record
from fbcc.storage.workspace import Workspace

KINDS = {"runs": "run", "searches": "search", "studies": "study"}


class State(NamedTuple):
    name: str
    reason: str | None = None
    """Why it failed, or was pruned or rejected."""


def read_state(folder: Path, *, is_complete: bool) -> State:
    if storage.is_locked(folder):
        return State("running")
    if is_half_removed(folder):
        return State("half removed")
    if is_complete:
        return State("complete")
    reason = progress_file.read(folder).get("reason")
    return State("failed", reason) if reason else State("stopped")


class StoredRun(NamedTuple):
    kind: Literal["run", "trial", "rerun", "untrained", "seed"]
    folder: Path
    """The run's folder, which a trial that has not trained lacks."""
    trial: Record | None = None
    """The search's record of this trial, or of the one that it reruns."""
    variant: str | None = None

    @property
    def name(self) -> str:
        return f"{self.variant}, {self.folder.name}" if self.variant else self.folder.name

    @property
    def is_finished(self) -> bool:
        return (self.folder / "result.json").exists()

    def read_state(self) -> State:
        """Say how the run stands. A search has the last word on a trial that it has ended."""
        if self.kind == "trial" and self.trial and self.trial["state"] != "running":
            return State(self.trial["state"], self.trial["reason"])
        return read_state(self.folder, is_complete=self.is_finished)

    def read_result(self) -> Record:
        return storage.read_record(self.folder / "result.json", migrations.result)


def list_work(workspace: Workspace, name: str | None = None) -> list[Path]:
    """List the folder of every run, search and study, oldest first, or of those with this name."""
    workspace.require_present()
    files = [file for kind in KINDS for file in workspace.root.glob(f"{kind}/*/{IDENTITY}")]
    begun = [file.parent for file in sorted(files, key=lambda file: file.stat().st_mtime)]
    names = [folder.name for folder in begun]
    if name is not None and name not in names:
        raise BadInput(f"there is nothing called {name!r} in {workspace.root}.{did_you_mean(name, names)}")
    return [folder for folder in begun if name in (None, folder.name)]


def get_kind(folder: Path) -> str:
    return KINDS[folder.parent.name]


def list_runs(folder: Path) -> list[StoredRun]:
    """List the runs that have begun in the folder of a run, search or study."""
    if is_half_removed(folder):
        return []
    if get_kind(folder) == "search":
        return list(_list_trials(folder))
    if get_kind(folder) == "study":
        return _list_seeds(folder)
    return [StoredRun("run", folder)]


def _list_trials(search: Path) -> Iterator[StoredRun]:
    reruns = _list_begun(search, "runs/trial-*-seed-*")
    for file in sorted(search.glob("trials/trial-*.json"), key=str):
        trial = storage.read_record(file)
        yield StoredRun("trial", search / "runs" / file.stem, trial)
        yield from (StoredRun("rerun", rerun, trial) for rerun in reruns if rerun.name.startswith(f"{file.stem}-"))
    yield from (StoredRun("untrained", folder) for folder in _list_begun(search, "runs/untrained-*"))


def _list_seeds(study: Path) -> list[StoredRun]:
    seeds = _list_begun(study, "*/seed-*")
    names = {variant: migrations.read_variant(variant)["name"] for variant in {seed.parent for seed in seeds}}
    return [StoredRun("seed", seed, variant=names[seed.parent]) for seed in seeds]


def _list_begun(root: Path, pattern: str) -> list[Path]:
    return [file.parent for file in sorted(root.glob(f"{pattern}/{IDENTITY}"), key=str)]
