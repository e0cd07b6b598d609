"""Keeping two processes from writing to one place."""

import fcntl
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
        return FileLock(path).acquire(timeout=0.3)  # Longer than `is_held` takes.
    except Timeout:
        raise InUse(path.parent) from None


def is_held(folder: Path) -> bool:
    """Whether a living process has claimed the folder."""
    path = folder / LOCK
    if not is_local(path):
        return leases.is_fresh(path)
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (FileNotFoundError, BlockingIOError) as error:
        return isinstance(error, BlockingIOError)
    return False


@contextmanager
def reading(folder: Path) -> Iterator[None]:
    """Any number of processes can read a local folder together, but none while one has it `exclusive`."""
    with refusing_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / LOCK).open("a")
    with file:
        fcntl.flock(file, fcntl.LOCK_SH)
        yield
