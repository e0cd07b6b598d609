"""Logging handlers for progress and warnings."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fbcc.basics.addresses import redact


class StderrHandler(logging.Handler):
    """A handler that prints each warning only once, although every seed of a study may give it."""

    def __init__(self) -> None:
        super().__init__()
        self.warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = redact(record.getMessage())
        if record.levelno >= logging.WARNING:
            if text in self.warned:
                return
            self.warned.add(text)
            text = f"Warning: {text}"
        # Looked up each time, because a live progress bar swaps sys.stderr to print above itself.
        print(text, file=sys.stderr)


class WarningCollector(logging.Handler):
    """A handler that keeps a command's warnings for its result, which may be all that a script or Ray job sees."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.texts: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.texts.append(redact(record.getMessage()))

    def add_to(self, result: dict[str, Any]) -> dict[str, Any]:
        return result | {"warnings": list(dict.fromkeys([*result.get("warnings", ()), *self.texts]))}


@contextmanager
def collect_warnings() -> Iterator[WarningCollector]:
    logger, warnings = logging.getLogger("fbcc"), WarningCollector()
    logger.addHandler(warnings)
    try:
        yield warnings
    finally:
        logger.removeHandler(warnings)
