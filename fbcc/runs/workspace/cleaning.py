"""`fbcc clean`: what finished work no longer needs. Each thing is freed under the lock of whatever could use it.

A workspace may be a folder that also holds a user's own files. So every path here is one that only fbcc would make.
"""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from fbcc import storage
from fbcc.basics.errors import InUse
from fbcc.model import folder as model_folder
from fbcc.runs.workspace import walk
from fbcc.runs.workspace.walk import StoredRun
from fbcc.storage.workspace import Workspace
from fbcc.training import checkpoints

DIGEST = "[0-9a-f]" * 24
CACHES = {
    "decoded and unpacked images": [
        f"decoded/{DIGEST}/pixels.uint8",
        f"decoded/{DIGEST}/index.json",
        f"unpacked/{DIGEST}",
    ],
    "remembered embeddings": [f"embedded/{DIGEST}/{DIGEST}.safetensors"],
}


class Spare(NamedTuple):
    what: str
    sizes: dict[Path, int]
    """The size of each file or folder that goes."""
    delete: Callable[[Path], None]
    locks: list[Path]

    @property
    def size(self) -> int:
        return sum(self.sizes.values())


def list_spare(workspace: Workspace) -> list[Spare]:
    folders = walk.list_work(workspace)
    idle = [folder for folder in folders if not storage.is_locked(folder)]
    is_local = storage.is_local(workspace.root)
    spares = []
    if is_local:
        leftovers = _list_leftovers(workspace, idle)
        spares.append(_measure_spare("what killed commands left", leftovers, storage.delete_if_unlocked, []))
    for folder in idle:
        files = _list_spare_checkpoints(folder)
        spares.append(_measure_spare(f"checkpoints of {folder.name}", files, _retire, [folder]))
    if idle == folders:  # Any running job may be using these.
        spares.append(_measure_spare("shared prefixes", checkpoints.list_shared(workspace.prefixes), _delete, folders))
    if idle == folders and is_local:  # With S3 the cache is this machine's, for all workspaces.
        for what, patterns in CACHES.items():
            paths = [path for pattern in patterns for path in workspace.cache.glob(pattern) if not path.is_symlink()]
            spares.append(_measure_spare(what, paths, _delete, [*folders, workspace.cache]))
    return [spare for spare in spares if spare.sizes]


def free(spare: Spare) -> bool:
    """Delete what is spare, and return whether that was done. A job may have taken it up in the meantime."""
    with ExitStack() as held:
        try:
            for folder in spare.locks:
                held.enter_context(storage.lock_for_writing(folder))
        except InUse:
            return False
        for path in spare.sizes:
            spare.delete(path)
    return True


def _measure_spare(what: str, paths: Iterable[Path], delete: Callable[[Path], None], locks: list[Path]) -> Spare:
    return Spare(what, {path: _measure_size(path) for path in paths}, delete, locks)


def _measure_size(path: Path) -> int:
    files = path.rglob("*") if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files if file.is_file())


def _list_leftovers(workspace: Workspace, idle: list[Path]) -> list[Path]:
    """List half-written files, and the locks of idle work."""
    work = {*idle, *(run.folder for folder in idle for run in walk.list_runs(folder))}
    locks = [folder / name for folder in work for name in (storage.LOCK_FILE, f"model/{storage.LOCK_FILE}")]
    locks += workspace.prefixes.glob(f"{checkpoints.SHARED_KEY}{storage.LOCK_FILE}")
    partials = list(workspace.root.glob(storage.PARTIAL_PATTERN))
    for folder in [*idle, workspace.prefixes, workspace.cache]:
        partials += folder.rglob(storage.PARTIAL_PATTERN)
    return sorted([*partials, *(lock for lock in locks if lock.is_file() and not lock.stat().st_size)])


def _list_spare_checkpoints(folder: Path) -> list[Path]:
    ended = filter(_has_spare_checkpoints, walk.list_runs(folder))
    return [file for run in ended for file in checkpoints.list_files(run.folder / "checkpoints")]


def _has_spare_checkpoints(run: StoredRun) -> bool:
    """Return whether a run can do without them. A finished run needs them only to rebuild a damaged model."""
    if not checkpoints.list_files(run.folder / "checkpoints"):
        return False
    if run.trial and run.kind == "trial" and run.trial["state"] in ("pruned", "failed"):
        return True
    return run.is_finished and model_folder.is_whole(run.folder / "model")


def _retire(checkpoint: Path) -> None:
    if checkpoint.exists():  # Otherwise it went with another of its run's.
        checkpoints.retire(checkpoint.parent)


def _delete(path: Path) -> None:
    if path.is_dir():
        storage.remove_tree(path)
    else:
        path.unlink(missing_ok=True)
