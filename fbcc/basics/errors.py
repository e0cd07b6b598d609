"""The ways a command ends badly. Each carries a message meant for the user."""

import re


class BadInput(ValueError):
    """The request cannot work as given. Nothing was changed. Exit status 2."""


class InUse(BadInput):
    """Another process holds a lock on the place that this is given."""

    def __str__(self) -> str:
        return f"cannot write to {self.args[0]}: another fbcc process is using it; wait for that to end"


class NewerFormat(BadInput):
    """A later release stored this, so it must not be taken for damage and replaced."""


class RunFailed(RuntimeError):
    """Work started and could not finish. Exit status 1."""


class Diverged(RunFailed):
    """Training stopped being finite. Other settings may well work."""


class CannotWrite(OSError):
    def __str__(self) -> str:
        return f"cannot write {self.filename}: {self.strerror}. Make room there or fix that, and repeat the command"


def out_of_memory(error: BaseException) -> str | None:
    """What to tell the user, if that is what went wrong. Torch reports it as a RuntimeError."""
    if not (isinstance(error, MemoryError) or re.search(r"can't allocate memory|out of memory", str(error))):
        return None
    return "ran out of memory. Lower train.batch_size or data.size, or give it fewer images at a time"
