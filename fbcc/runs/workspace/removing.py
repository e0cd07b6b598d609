"""`fbcc rm`: deleting runs, searches and studies from the workspace and from MLflow.

A folder is marked first, and its identity goes last. So after a kill it is still listed, cannot be resumed, and can be
removed again.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.config.plugins import ARCHIVE_FOLDER
from fbcc.runs import progress_file
from fbcc.runs.identity import IDENTITY, REMOVING
from fbcc.runs.workspace import walk
from fbcc.runs.workspace.own_files import delete_empty_folders, sort_files
from fbcc.storage.workspace import Workspace
from fbcc.tracking.record import RUN_ID, read_run_id

if TYPE_CHECKING:
    from fbcc.tracking.store import Store


@dataclass(frozen=True)
class Removal:
    folder: Path
    files: list[Path]
    size: int
    kept: list[Path]
    """The files in the folder that fbcc did not make."""
    run_ids: list[str]
    """The work's runs in MLflow."""

    @property
    def kind(self) -> str:
        return walk.get_kind(self.folder)

    @property
    def title(self) -> str:
        return f"the {self.kind} {self.folder.name}"


def plan_removals(names: Sequence[str], workspace: Workspace) -> list[Removal]:
    """Return what would go. Refuses all of it if any is running, or is needed by a registered model or other work."""
    folders = list(dict.fromkeys(folder for name in names for folder in walk.list_work(workspace, name)))
    removals = list(map(_measure, folders))
    for removal in removals:
        if any(storage.is_locked(file.parent) for file in removal.files if file.name == storage.LOCK_FILE):
            raise BadInput(f"{removal.title} is running, or its model is in use. Stop that first")
    _require_unneeded(removals, workspace)
    return removals


def remove(planned: Sequence[Removal], workspace: Workspace) -> None:
    with ExitStack() as held:
        for removal in planned:
            held.enter_context(storage.lock_for_writing(removal.folder))
        removals = [_measure(removal.folder) for removal in planned]  # The user may have taken long to answer.
        _require_unneeded(removals, workspace)
        for removal in removals:
            _delete(removal, workspace)
    for removal in removals:
        delete_empty_folders(removal.folder)


def _measure(folder: Path) -> Removal:
    if folder.is_symlink():
        raise BadInput(f"{folder} is a link, which fbcc did not make. Delete the link yourself")
    files, kept = sort_files(folder, walk.get_kind(folder))
    run_ids = [str(read_run_id(file.parent)) for file in files if file.name == RUN_ID]
    return Removal(folder, files, sum(file.stat().st_size for file in files), kept, run_ids)


def _require_unneeded(removals: Sequence[Removal], workspace: Workspace) -> None:
    going = {removal.folder for removal in removals}
    staying = [folder for folder in walk.list_work(workspace) if folder not in going]
    for removal in removals:
        if user := next((folder for folder in staying if _needs(folder, removal.folder)), None):
            raise BadInput(f"the {walk.get_kind(user)} {user.name} needs {removal.title}. Remove them together")
        if store := _open_store(removal, workspace):
            from fbcc.tracking.deleting import find_registered

            if version := find_registered(store, removal.run_ids):
                raise BadInput(f"{version} needs {removal.title}. First delete that version on MLflow's page Models")


def _needs(user: Path, folder: Path) -> bool:
    """Return whether the work in `user` was built on that in `folder`, or reads its files."""
    progress = progress_file.read(user)
    searches = [*progress.get("searches", ()), *progress.get("builds_on", ())]
    if walk.get_kind(folder) == "search" and folder.name in searches:
        return True
    # A lone run only names the ledger of the search that tuned it. A search or study reads it.
    mention = f"/{folder.parent.name}/{folder.name}/{ARCHIVE_FOLDER if walk.get_kind(user) == 'run' else ''}"
    configs = (run.folder / "config.yaml" for run in walk.list_runs(user))
    return any(mention in config.read_text(encoding="utf-8") for config in configs if config.exists())


def _open_store(removal: Removal, workspace: Workspace) -> "Store | None":
    if not removal.run_ids:
        return None
    from fbcc.tracking import database
    from fbcc.tracking.store import Store

    store = Store.for_workspace(workspace)
    return None if store.is_in_workspace and not database.exists(store.home) else store


def _delete(removal: Removal, workspace: Workspace) -> None:
    folder = removal.folder
    storage.write_record(folder / REMOVING, {})
    if store := _open_store(removal, workspace):
        from fbcc.tracking.deleting import delete_runs

        delete_runs(store, removal.run_ids)
    last = [folder / REMOVING, folder / IDENTITY]
    first = [file for file in removal.files if file not in (*last, folder / storage.LOCK_FILE)]
    for file in first + last:
        file.unlink(missing_ok=True)
