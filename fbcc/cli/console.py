"""What every command shares: results on standard output, everything else on standard error, and exit statuses."""

import atexit
import gc
import json
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import starmap
from typing import Any, TextIO

import typer

from fbcc.basics.addresses import redact
from fbcc.basics.errors import BadInput, RunFailed, describe_out_of_memory
from fbcc.basics.messages import StderrHandler, WarningCollector

INTERRUPTED_STATUS = 130
CLEAR_SCREEN = "\033[H\033[J"


class Output:
    """The stream to which a command prints its result, as text or as JSON."""

    def __init__(self, file: TextIO, as_json: bool):
        self.file = file
        self.as_json = as_json
        self.warnings = WarningCollector()

    def print_result(self, document: dict[str, Any], text: str) -> None:
        if self.warnings.texts:
            document = self.warnings.add_to(document)
        print(json.dumps(document, indent=1) if self.as_json else text, file=self.file, flush=True)

    def print_progress(self, text: str) -> None:
        """Print an interim result. On a terminal it replaces the last one."""
        file = sys.stderr if self.as_json else self.file
        if file.isatty():
            file.write(CLEAR_SCREEN)
        print(f"{text}\n", file=file, flush=True)


@contextmanager
def command_context(as_json: bool) -> Iterator[Output]:
    """Set the process up for one command, and turn its errors into a message and an exit status."""
    # Libraries and child processes print freely. Point their standard output at standard error.
    stdout = os.fdopen(os.dup(1), "w", encoding="utf-8", errors="surrogateescape")  # Any path is printed as it is.
    os.dup2(2, 1)
    logger = logging.getLogger("fbcc")
    output = Output(stdout, as_json)
    logger.handlers = [StderrHandler(), output.warnings]
    logger.propagate = False
    logger.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # The terminal closes. Under nohup it stays ignored.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    atexit.register(gc.freeze)  # Python would otherwise spend seconds collecting torch's objects on its way out.
    try:
        yield output
    except (BadInput, RunFailed, OSError) as error:
        print(redact(f"Error: {error}"), file=sys.stderr)
        raise typer.Exit(2 if isinstance(error, BadInput) else 1) from None
    except (MemoryError, RuntimeError) as error:
        advice = describe_out_of_memory(error)
        if not advice:
            raise
        print(f"Error: {advice}", file=sys.stderr)
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        raise typer.Exit(INTERRUPTED_STATUS) from None


def format_table(rows: Sequence[Sequence[object]], text_columns: int = 1) -> str:
    """Align rows in plain columns: the first `text_columns` to the left, and the others to the right."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(len(row[column]) for row in cells if column < len(row)) for column in range(max(map(len, cells)))]

    def align(column: int, cell: str) -> str:
        return cell.ljust(widths[column]) if column < text_columns else cell.rjust(widths[column])

    return "\n".join("  ".join(starmap(align, enumerate(row))).rstrip() for row in cells)


def format_megabytes(size: float) -> str:
    return f"{size / 1e6:,.1f} MB"
