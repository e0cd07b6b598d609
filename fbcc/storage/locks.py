"""Keeping two processes from writing to one place."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fbcc.basics.errors import InUse
from fbcc.storage import leases
from fbcc.storage.files import is_local, refusing_errors

LOCK = ".lock"


def exclusive(folder: Path) -> AbstractContextManager[None]:
    """Claim a folder for this process."""
    return lock(folder / LOCK)


@contextmanager
def lock(path: Path) -> Iterator[None]:
    """Raises InUse if another process holds it. It ends with its process."""
    with ExitStack() as held:
        with refusing_errors(path.parent):
            held.enter_context(_file_lock(path) if is_local(path) else leases.lease(path))
        yield


def _file_lock(path: Path) -> AbstractContextManager[object]:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(path).acquire(blocking=False)
    except Timeout:
        raise InUse(path.parent) from None
