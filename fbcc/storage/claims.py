"""Locks on local files. They end with their process, so a file that nobody has locked was left by one that died."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

PARTIAL = ".partial"
SCRATCH = "fbcc-scratch-"
AT_ONCE = fcntl.LOCK_EX | fcntl.LOCK_NB


def claim(path: Path, how: int = fcntl.LOCK_EX) -> IO[bytes]:
    """Open and lock a file. Whoever holds it may delete it, so one that went in the meantime is made again."""
    while True:
        file = path.open("a+b")
        try:
            fcntl.flock(file, how)
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    return file
        except BaseException:
            file.close()
            raise
        file.close()


def sweep(folder: Path) -> None:
    """Delete the half-written files that killed processes left here."""
    for path in folder.glob(f".{'[0-9a-f]' * 32}{PARTIAL}"):
        with suppress(OSError), claim(path, AT_ONCE):
            path.unlink()


@contextmanager
def scratch() -> Iterator[Path]:
    """A temporary folder. If its process is killed, the next one that needs such a folder deletes it."""
    for lock in Path(tempfile.gettempdir()).glob(f"{SCRATCH}*.lock"):
        with suppress(OSError):
            if lock.lstat().st_uid == os.getuid():
                with claim(lock, AT_ONCE):
                    _remove(lock)
    with claim(lock := Path(tempfile.gettempdir(), f"{SCRATCH}{os.urandom(6).hex()}.lock")):
        try:
            lock.with_suffix("").mkdir(mode=0o700)
            yield lock.with_suffix("")
        finally:
            _remove(lock)


def _remove(lock: Path) -> None:
    shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
    lock.unlink(missing_ok=True)
