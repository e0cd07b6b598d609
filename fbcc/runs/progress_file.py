"""What running work leaves in its folder for `fbcc status`. Nothing else needs it, so a failed write is ignored."""

import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.training.events import EpochDone, Event, Observer

FILE = "progress.json"
SECONDS_BETWEEN_WRITES = 2


def read(folder: Path) -> dict[str, Any]:
    with suppress(OSError, BadInput):
        return storage.read_record(folder / FILE)
    return {}


def write(folder: Path, **changes: Any) -> None:
    with suppress(OSError):
        storage.write_record(folder / FILE, read(folder) | changes)


def make_observer(folder: Path, epochs: Mapping[int, int]) -> Observer:
    """Return an observer that notes a run's progress. `epochs` is by task, whose finish counts as one more."""
    total, written, seconds = sum(epochs.values()) + len(epochs), 0.0, 0.0
    write(folder, reason=None)

    def note(event: Event) -> None:
        nonlocal written, seconds
        epoch = event.epoch if isinstance(event, EpochDone) else epochs[event.task] + 1
        share = (sum(count + 1 for task, count in epochs.items() if task < event.task) + epoch) / total
        seconds += event.seconds
        if not isinstance(event, EpochDone) or time.time() - written > SECONDS_BETWEEN_WRITES:
            written = time.time()
            write(folder, task=event.task, share=share, seconds_left=seconds * (1 - share) / share)

    return note
