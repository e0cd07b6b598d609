"""Keeping two processes from writing to one place."""

import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from fbcc.basics.errors import InUse
from fbcc.storage.files import is_local, refusing_errors

LOCK = ".lock"


def exclusive(folder: Path) -> AbstractContextManager[None]:
    """Claim a folder for this process."""
    return lock(folder / LOCK)


@contextmanager
def lock(path: Path) -> Iterator[None]:
    """Raises InUse if another process holds it. The system drops the lock if the process dies.

    S3 has no locks, so there it holds on this machine only. A cluster's jobs all start on its head.
    """
    stand_in = Path(tempfile.gettempdir(), f"fbcc-{hashlib.sha256(str(path).encode()).hexdigest()[:24]}{LOCK}")
    held = FileLock(path if is_local(path) else stand_in)
    with refusing_errors(path.parent):
        if is_local(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(Timeout):
            held.acquire(blocking=False)
    if not held.is_locked:
        raise InUse(f"cannot write to {path.parent}: another fbcc process is using it; wait for that to end")
    try:
        yield
    finally:
        held.release()
