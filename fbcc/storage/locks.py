"""Locks that keep two processes from writing to one place, on disk or in S3. Each ends with its process."""

import fcntl
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from fbcc.basics.errors import InUse
from fbcc.storage import leases
from fbcc.storage.files import errors_as_bad_input, is_local
from fbcc.storage.flocks import open_locked

LOCK_FILE = ".lock"
TIMEOUT_SECONDS = 0.3
"""The time that a writer waits for a lock. `is_locked` takes it for an instant, which must not turn a writer away."""


def lock_for_writing(folder: Path) -> AbstractContextManager[None]:
    """Lock a folder for writing. Raises InUse if another process has it."""
    return lock(folder / LOCK_FILE)


@contextmanager
def lock(path: Path) -> Iterator[None]:
    """Hold the lock file at `path`. Raises InUse if another process has it."""
    with ExitStack() as stack:
        with errors_as_bad_input(path.parent):
            stack.enter_context(_hold_file_lock(path) if is_local(path) else leases.hold_lease(path))
        yield


@contextmanager
def lock_for_reading(folder: Path) -> Iterator[None]:
    """Lock a local folder for reading. Readers share it, and wait while a process has it locked for writing."""
    with errors_as_bad_input(folder):
        folder.mkdir(parents=True, exist_ok=True)
        file = open_locked(folder / LOCK_FILE, fcntl.LOCK_SH)
    with file:
        yield


def is_locked(folder: Path) -> bool:
    """Return whether a living process has locked the folder for writing. This writes nothing, and needs no right to."""
    path = folder / LOCK_FILE
    if not is_local(path):
        return leases.is_leased(path)
    try:
        with suppress(FileNotFoundError), path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


@contextmanager
def _hold_file_lock(path: Path) -> Iterator[None]:
    try:
        held = FileLock(path, thread_local=False).acquire(timeout=TIMEOUT_SECONDS)
    except Timeout:
        raise InUse(path.parent) from None
    with held:
        try:
            yield
        finally:
            # So that none stays in a user's folder. filelock starts again if the file that it locked was deleted.
            with suppress(OSError):
                path.unlink()
