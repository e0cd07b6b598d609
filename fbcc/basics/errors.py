"""The ways a command ends badly. Each carries a message meant for the user."""


class BadInput(ValueError):
    """The request cannot work as given. Nothing was changed. Exit status 2."""


class InUse(BadInput):
    """Another process holds a lock."""


class RunFailed(RuntimeError):
    """Work started and could not finish. Exit status 1."""


class Diverged(RunFailed):
    """Training stopped being finite. Other settings may well work."""
