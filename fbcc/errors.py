"""The two ways a command ends badly. Both carry a message meant for the user."""


class BadInput(ValueError):
    """The request cannot work as given. Nothing was changed. Exit status 2."""


class RunFailed(RuntimeError):
    """Work started and could not finish. Exit status 1."""
