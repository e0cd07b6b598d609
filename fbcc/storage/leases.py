"""A lock in S3: an object that only one process can create, and that it keeps rewriting for as long as it lives.

Every write is conditional, and ages come from the server's own clock, so the machines' clocks need not agree.
"""

import logging
import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any

from fbcc.basics.errors import BadInput, InUse, RunFailed

log = logging.getLogger(__name__)

DEFAULT_SECONDS = 30
MIN_SECONDS = 5  # S3 gives times in whole seconds.
RENEWALS_PER_LEASE = 15

_lost_folders: set[str] = set()
"""The folders that another process took over while this one was cut off."""


def require_held(path: object) -> None:
    """Refuse to write in a folder whose lock this process has lost."""
    for folder in _lost_folders.copy():
        if str(path).startswith(f"{folder}/"):
            raise RunFailed(f"another fbcc process took over {folder} while this one could not reach it")


def is_leased(path: Any) -> bool:
    """Return whether the lock at `path` exists and has not expired."""
    lock = _Lease(path)
    version, age = lock.read_state()
    return version is not None and age < lock.seconds


@contextmanager
def hold_lease(path: Any) -> Iterator[None]:
    """Hold the lock at `path`. Raises InUse if its holder is alive, and waits for a killed holder's to expire."""
    lock = _Lease(path)
    lock.acquire()
    folder = str(path.parent)
    _lost_folders.discard(folder)
    released = threading.Event()

    def keep_renewing() -> None:
        while not released.wait(lock.seconds_between_renewals):
            with suppress(Exception):  # An outage: the next turn tries again.
                if not lock.renew():
                    _lost_folders.add(folder)
                    log.warning("This process has lost its lock on %s, and will write nothing more there", folder)
                    return

    renewer = threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        with suppress(Exception):  # A lock that cannot be deleted expires.
            if lock.renew():
                lock.call("delete_object")
        _lost_folders.discard(folder)


def _read_lease_seconds() -> int:
    """Return how long a lock lasts after its last renewal."""
    text = os.environ.get("FBCC_LEASE_SECONDS") or str(DEFAULT_SECONDS)
    if not text.isdecimal() or int(text) < MIN_SECONDS:
        raise BadInput(f"FBCC_LEASE_SECONDS={text} must be a whole number, and at least {MIN_SECONDS}")
    return int(text)


class _Lease:
    def __init__(self, path: Any):
        self.path = path
        self.holder = uuid.uuid4().hex
        self.seconds = _read_lease_seconds()
        self.seconds_between_renewals = self.seconds / RENEWALS_PER_LEASE

    def acquire(self) -> None:
        while not self.write(IfNoneMatch="*"):
            expired = self.wait_until_expired()
            if expired and self.write(IfMatch=expired):
                return

    def call(self, operation: str, **options: Any) -> Any:
        bucket, key, _ = self.path.fs.split_path(str(self.path))
        return self.path.fs.call_s3(operation, Bucket=bucket, Key=key, **options)

    def write(self, **condition: str) -> bool:
        """Write a new version of the lock, and return whether `condition` allowed it."""
        try:
            self.call("put_object", Body=f"{self.holder} {uuid.uuid4().hex}".encode(), **condition)
        except OSError as error:
            reply = getattr(error.__cause__, "response", {})
            if reply.get("Error", {}).get("Code") in ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"):
                # If the reply to a write is lost, the client sends it again, and that is refused.
                return self.is_held_by_self()
            raise
        return True

    def renew(self) -> bool:
        """Renew the lock, unless it has another holder. That is read each time, as a write's reply can be lost."""
        version, _ = self.read_state()
        return version is not None and self.is_held_by_self() and self.write(IfMatch=version)

    def is_held_by_self(self) -> bool:
        with suppress(FileNotFoundError):
            # One request, because an opened file fails to read once its holder has renewed it.
            return bool(self.path.fs.cat_file(self.path.path).startswith(self.holder.encode()))
        return False

    def wait_until_expired(self) -> str | None:
        """Return the version that expired, or None if the lock was released. Raises InUse if it is renewed."""
        version, age = self.read_state()
        first_version = version
        if age > 2 * self.seconds_between_renewals:
            log.info("Waiting up to %d s for a stopped process's claim on %s", self.seconds, self.path.parent)
        while version and age < self.seconds:
            time.sleep(self.seconds_between_renewals / 4)
            version, age = self.read_state()
            if version and version != first_version:
                raise InUse(self.path.parent)
        return version

    def read_state(self) -> tuple[str | None, float]:
        """Return the lock's version, or None if there is no lock, and its age in seconds."""
        try:
            reply = self.call("head_object")
        except FileNotFoundError:
            return None, 0
        now = parsedate_to_datetime(reply["ResponseMetadata"]["HTTPHeaders"]["date"])
        return reply["ETag"], (now - reply["LastModified"]).total_seconds()
