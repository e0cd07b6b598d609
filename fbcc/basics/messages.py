"""Where progress and warnings go."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class ToStandardError(logging.Handler):
    """Prints each warning once, although every seed of a study may give it."""

    def __init__(self) -> None:
        super().__init__()
        self.warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if record.levelno >= logging.WARNING:
            if text in self.warned:
                return
            self.warned.add(text)
            text = f"Warning: {text}"
        # Looked up each time, because a live progress bar swaps sys.stderr to print above itself.
        print(text, file=sys.stderr)


class Warnings(logging.Handler):
    """Keeps a command's warnings for its result, because a script or a Ray job's user may see nothing else."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.texts: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.texts.append(record.getMessage())

    def added_to(self, document: dict[str, Any]) -> dict[str, Any]:
        return document | {"warnings": list(dict.fromkeys([*document.get("warnings", ()), *self.texts]))}


@contextmanager
def collecting_warnings() -> Iterator[Warnings]:
    logger, warnings = logging.getLogger("fbcc"), Warnings()
    logger.addHandler(warnings)
    try:
        yield warnings
    finally:
        logger.removeHandler(warnings)
