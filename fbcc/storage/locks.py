"""Keeping two processes from writing to one place."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from fbcc.basics.errors import InUse
from fbcc.storage import leases
from fbcc.storage.claims import AT_ONCE, claim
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


@contextmanager
def _file_lock(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    for _ in range(6):  # Longer than `is_held` takes.
        with suppress(BlockingIOError):
            file = claim(path, AT_ONCE)
            break
        time.sleep(0.05)
    else:
        raise InUse(path.parent)
    with file:
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()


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
        file = claim(folder / LOCK, fcntl.LOCK_SH)
    with file:
        yield
