"""A lock in S3: an object that only one process can create, and that it keeps rewriting for as long as it lives.

Every write is conditional, and ages come from the server's own clock, so the machines' clocks need not agree.
"""

import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any

from fbcc.basics.errors import InUse, RunFailed

log = logging.getLogger(__name__)

SECONDS_BETWEEN_RENEWALS = 2.0
SECONDS_UNTIL_STALE = 30.0

_lost: set[str] = set()
"""The folders that another process took over while this one was cut off."""


def require_held(path: object) -> None:
    for folder in _lost.copy():
        if str(path).startswith(f"{folder}/"):
            raise RunFailed(f"another fbcc process took over {folder} while this one could not reach it")


def is_fresh(path: Any) -> bool:
    version, age = _Lock(path).state()
    return version is not None and age < SECONDS_UNTIL_STALE


@contextmanager
def lease(path: Any) -> Iterator[None]:
    """Raises InUse if its holder is alive. That of a killed one is waited out."""
    lock, released = _Lock(path), threading.Event()
    while not lock.write(IfNoneMatch="*"):
        if (stale := lock.wait_until_stale()) and lock.write(IfMatch=stale):
            break
    _lost.discard(folder := str(path.parent))

    def renew() -> None:
        while not released.wait(SECONDS_BETWEEN_RENEWALS):
            with suppress(Exception):  # An outage: the next turn tries again.
                if not lock.renew():
                    _lost.add(folder)
                    return

    (renewing := threading.Thread(target=renew, daemon=True)).start()
    try:
        yield
    finally:
        released.set()
        renewing.join()
        with suppress(Exception):  # If it stays, it goes stale.
            if lock.renew():
                lock.call("delete_object")
        _lost.discard(folder)


class _Lock:
    def __init__(self, path: Any):
        self.path, self.holder = path, uuid.uuid4().hex

    def call(self, operation: str, **options: Any) -> Any:
        bucket, key, _ = self.path.fs.split_path(str(self.path))
        return self.path.fs.call_s3(operation, Bucket=bucket, Key=key, **options)

    def write(self, **condition: str) -> bool:
        try:
            self.call("put_object", Body=f"{self.holder} {uuid.uuid4().hex}".encode(), **condition)
        except OSError as error:
            reply = getattr(error.__cause__, "response", {})
            if reply.get("Error", {}).get("Code") in ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"):
                return False
            raise
        return True

    def renew(self) -> bool:
        """False if it has another holder. That is read each time, because a write can succeed and its reply be lost."""
        version, _ = self.state()
        return version is not None and self.path.read_text().startswith(self.holder) and self.write(IfMatch=version)

    def wait_until_stale(self) -> str | None:
        """The version that went stale, or None if it was released."""
        version, age = self.state()
        first = version
        if age > 2 * SECONDS_BETWEEN_RENEWALS:
            log.info("Waiting up to %.0f s for a stopped process's claim on %s", SECONDS_UNTIL_STALE, self.path.parent)
        while version and age < SECONDS_UNTIL_STALE:
            time.sleep(SECONDS_BETWEEN_RENEWALS / 4)
            version, age = self.state()
            if version and version != first:
                raise InUse(self.path.parent)
        return version

    def state(self) -> tuple[str | None, float]:
        try:
            reply = self.call("head_object")
        except FileNotFoundError:
            return None, 0
        now = parsedate_to_datetime(reply["ResponseMetadata"]["HTTPHeaders"]["date"])
        return reply["ETag"], (now - reply["LastModified"]).total_seconds()
