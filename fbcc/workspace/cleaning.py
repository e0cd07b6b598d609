"""`fbcc clean`: what finished work no longer needs. Each thing is freed under the lock of whatever could use it."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from fbcc import storage
from fbcc.basics.errors import InUse
from fbcc.model import folder as model_folder
from fbcc.storage.workspace import Workspace
from fbcc.training import checkpoints
from fbcc.workspace import walk
from fbcc.workspace.walk import StoredRun

DIGEST = "[0-9a-f]" * 24
CACHES = {"decoded and unpacked images": ["decoded", "unpacked"], "remembered embeddings": ["embedded"]}


class Spare(NamedTuple):
    what: str
    size: int
    locks: list[Path]
    free: Callable[[], None]


def spare(workspace: Workspace) -> list[Spare]:
    folders = walk.folders(workspace)
    idle = [folder for folder in folders if not storage.is_held(folder)]
    things = [_checkpoints(folder) for folder in idle]
    if idle == folders:  # Any running job may be using these.
        things.append(_files("shared prefixes", list(workspace.prefixes.glob("*.safetensors")), folders))
        if storage.is_local(workspace.root):  # With S3 it is this machine's, for all workspaces.
            for what, kinds in CACHES.items():
                made = [path for kind in kinds for path in workspace.cache.glob(f"{kind}/{DIGEST}")]
                things.append(_files(what, made, [*folders, workspace.cache]))
    return [thing for thing in things if thing.size]


def free(thing: Spare) -> bool:
    """False if a job has taken it up in the meantime."""
    with ExitStack() as held:
        try:
            for folder in thing.locks:
                held.enter_context(storage.exclusive(folder))
        except InUse:
            return False
        thing.free()
    return True


def sweep(workspace: Workspace) -> None:
    """Delete the half-written files and the locks that killed processes left."""
    if not storage.is_local(workspace.root):
        return
    for folder in {path.parent for path in workspace.root.rglob(f".*{storage.PARTIAL}")}:
        storage.sweep(folder)
    for lock in [*workspace.root.glob(f"*/*/**/{storage.LOCK}"), *workspace.prefixes.glob(f"*{storage.LOCK}")]:
        with suppress(InUse), storage.lock(lock):  # Letting go of a lock deletes it.
            pass


def _checkpoints(folder: Path) -> Spare:
    ended = [run.folder / "checkpoints" for run in walk.runs_in(folder) if _has_spare_checkpoints(run)]
    size = sum(file.stat().st_size for saved in ended for file in checkpoints.files(saved))
    return Spare(f"checkpoints of {folder.name}", size, [folder], partial(_apply, checkpoints.retire, ended))


def _has_spare_checkpoints(run: StoredRun) -> bool:
    """A finished run needs them only to rebuild a damaged model, and a trial that was given up not at all."""
    if not checkpoints.files(run.folder / "checkpoints"):
        return False
    if run.ending.get("state") in ("pruned", "failed"):
        return True
    return run.finished and model_folder.is_whole(run.folder / "model")


def _files(what: str, paths: list[Path], locks: list[Path]) -> Spare:
    files = [file for path in paths for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file()]
    return Spare(what, sum(file.stat().st_size for file in files), locks, partial(_apply, _delete, paths))


def _delete(path: Path) -> None:
    if path.is_dir():
        storage.remove_tree(path)
    else:
        path.unlink(missing_ok=True)


def _apply(action: Callable[[Path], None], paths: list[Path]) -> None:
    for path in paths:
        action(path)
