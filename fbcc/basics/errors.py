"""The ways a command ends badly. Each carries a message meant for the user."""

import re

from fbcc.basics.addresses import redact


class _Redacted(Exception):
    """An error whose message may quote a library's, and so an address."""

    def __init__(self, *arguments: object):
        super().__init__(*(redact(text) if isinstance(text, str) else text for text in arguments))


class BadInput(_Redacted, ValueError):
    """The request cannot work as given. Nothing was changed. Exit status 2."""


class InUse(BadInput):
    """Another process holds the lock on a folder. The exception's argument is that folder."""

    def __str__(self) -> str:
        return f"cannot write to {self.args[0]}: another fbcc process is using it; wait for that to end"


class NewerFormat(BadInput):
    """A later release stored the file, so it must not be taken for damaged and replaced."""


class RunFailed(_Redacted, RuntimeError):
    """Work started and could not finish. Exit status 1."""


class Diverged(RunFailed):
    """Training stopped being finite. Other settings may well work."""


class CannotWrite(OSError):
    def __str__(self) -> str:
        cause = redact(f"{self.filename}: {self.strerror}")
        return f"cannot write {cause}. Make room there or fix that, and repeat the command"


def describe_out_of_memory(error: BaseException) -> str | None:
    """Return advice for the user if `error` means that memory ran out. Torch reports that as a RuntimeError."""
    if not (isinstance(error, MemoryError) or re.search(r"can't allocate memory|out of memory", str(error))):
        return None
    return "ran out of memory. Lower train.batch_size or data.size, or give it fewer images at a time"
