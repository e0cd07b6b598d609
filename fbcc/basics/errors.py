"""The ways a command ends badly. Each carries a message meant for the user."""


class BadInput(ValueError):
    """The request cannot work as given. Nothing was changed. Exit status 2."""


class InUse(BadInput):
    """Another process holds a lock on the place that this is given."""

    def __str__(self) -> str:
        return f"cannot write to {self.args[0]}: another fbcc process is using it; wait for that to end"


class RunFailed(RuntimeError):
    """Work started and could not finish. Exit status 1."""


class Diverged(RunFailed):
    """Training stopped being finite. Other settings may well work."""
