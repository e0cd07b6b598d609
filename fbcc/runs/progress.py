"""Progress on standard error: a live bar on a terminal, and occasional plain lines elsewhere."""

import logging
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from fbcc.data.stream import Stream
from fbcc.evaluation.results import shown
from fbcc.model.settings import TrainSettings
from fbcc.training.events import EpochDone, Event, Observer

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 10


@contextmanager
def progress(train: TrainSettings, stream: Stream) -> Iterator[Observer]:
    images_per_task = {number: len(task.inputs) for number, task in stream.numbered.items()}
    console = Console(stderr=True, force_jupyter=False)
    bar = console.is_terminal and log.isEnabledFor(logging.INFO)
    live = Live(console=console, transient=True)
    work = {task: train.epochs_in(task) * images for task, images in images_per_task.items()}
    recent: deque[float] = deque(maxlen=10)
    last_line = -float("inf")

    def show(event: Event) -> None:
        nonlocal last_line
        if not isinstance(event, EpochDone):
            rows = event.evaluation["rows"].items()
            scores = [
                f"{name} {shown(next(iter(row['overall'].values())), name)}" for name, row in rows if "/" not in name
            ]
            log.info("task %d/%d done  %s", event.task, max(work), "  ".join(scores))
            return
        images = images_per_task[event.task]
        recent.append(event.seconds / images)
        done = sum(amount for task, amount in work.items() if task < event.task) + event.epoch * images
        left = timedelta(seconds=round((sum(work.values()) - done) * sum(recent) / len(recent)))
        place = f"task {event.task}/{max(work)}  epoch {event.epoch}/{train.epochs_in(event.task)}  {left} left"
        losses = "  ".join(f"{name} {loss:.3f}" for name, loss in event.losses.items())
        if bar:
            display = Table.grid()
            for row in (Text(place), ProgressBar(sum(work.values()), done, width=60), Text(losses, style="dim")):
                display.add_row(row)
            live.update(display)
        elif time.monotonic() - last_line >= SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            log.info("%s  %s", place, losses)

    with live if bar else nullcontext():
        yield show
