"""The traceback that a failed run leaves in its folder."""

import traceback
from contextlib import suppress
from pathlib import Path

from fbcc import storage
from fbcc.basics.addresses import redact

FILE = "traceback.txt"


def format_error(error: BaseException) -> str:
    return redact("".join(traceback.format_exception(error)))


def write(folder: Path, text: str) -> None:
    with suppress(OSError):  # The run may have failed for want of room.
        storage.write(folder / FILE, text)


def find(folder: Path) -> str | None:
    """Return the path of a run's traceback, unless it has none, or has finished since."""
    has_failed = (folder / FILE).exists() and not (folder / "result.json").exists()
    return str(folder / FILE) if has_failed else None


def point_to(folder: Path) -> str:
    """Return the words that lead to a run's traceback, for the end of a message."""
    path = find(folder)
    return f" (traceback: {path})" if path else ""
