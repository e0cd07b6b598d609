"""Open files that are locked with flock, for the two needs that filelock does not meet.

Its `FileLock` cannot be shared between readers, and does not hand out the file that it locks, so it cannot mark a file
as being written. An flock and a `FileLock` on one path exclude each other, and both end with their process.
"""

import fcntl
import os
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

PARTIAL_SUFFIX = ".partial"
"""The end of the name of a file that is still being written."""
PARTIAL_PATTERN = f".{'[0-9a-f]' * 32}{PARTIAL_SUFFIX}"
"""The glob pattern for the whole name of a file that is still being written."""


def open_locked(path: Path, operation: int = fcntl.LOCK_EX) -> IO[bytes]:
    """Open or create a file and lock it until it is closed. `operation` is as for `fcntl.flock`."""
    while True:
        with ExitStack() as cleanup:
            file = cleanup.enter_context(path.open("a+b"))
            fcntl.flock(file, operation)
            # The last holder may have deleted the file in the meantime. Then it is made again.
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    cleanup.pop_all()
                    return file


def delete_if_unlocked(path: Path) -> None:
    """Delete a file, unless a living process has locked it or it cannot be deleted."""
    with suppress(OSError), open_locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB):
        path.unlink()


def delete_stale_partials(folder: Path) -> None:
    """Delete the half-written files that killed processes left in `folder`. A living writer has locked its file."""
    for path in folder.glob(PARTIAL_PATTERN):
        delete_if_unlocked(path)
