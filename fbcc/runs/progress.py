"""Progress on standard error: a live bar on a terminal, and occasional plain lines elsewhere."""

import logging
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from statistics import fmean

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from fbcc.data.stream import Stream
from fbcc.evaluation.results import format_metric
from fbcc.model.settings import TrainSettings
from fbcc.training.events import EpochDone, Event, Observer, TaskDone

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 10


@contextmanager
def show_progress(train: TrainSettings, stream: Stream) -> Iterator[Observer]:
    images_per_task = {number: len(task.inputs) for number, task in stream.numbered.items()}
    console = Console(stderr=True, force_jupyter=False)
    shows_bar = console.is_terminal and log.isEnabledFor(logging.INFO)
    live = Live(console=console, transient=True)
    work = {task: train.epochs_in(task) * images for task, images in images_per_task.items()}
    seconds_per_image: deque[float] = deque(maxlen=10)
    last_line_at = -float("inf")

    def show(event: Event) -> None:
        nonlocal last_line_at
        if not isinstance(event, EpochDone):
            log.info("task %d/%d done  %s", event.task, max(work), _format_scores(event))
            return
        images = images_per_task[event.task]
        seconds_per_image.append(event.seconds / images)
        done = sum(amount for task, amount in work.items() if task < event.task) + event.epoch * images
        left = timedelta(seconds=round((sum(work.values()) - done) * fmean(seconds_per_image)))
        position = f"task {event.task}/{max(work)}  epoch {event.epoch}/{train.epochs_in(event.task)}  {left} left"
        losses = "  ".join(f"{name} {loss:.3f}" for name, loss in event.losses.items())
        if shows_bar:
            display = Table.grid()
            for row in (Text(position), ProgressBar(sum(work.values()), done, width=60), Text(losses, style="dim")):
                display.add_row(row)
            live.update(display)
        elif time.monotonic() - last_line_at >= SECONDS_BETWEEN_LINES:
            last_line_at = time.monotonic()
            log.info("%s  %s", position, losses)

    with live if shows_bar else nullcontext():
        yield show


def _format_scores(event: TaskDone) -> str:
    """List the first measure of each main protocol."""
    rows = event.evaluation["rows"]
    scores = {name: next(iter(row["overall"].values())) for name, row in rows.items() if "/" not in name}
    return "  ".join(f"{name} {format_metric(score, name)}" for name, score in scores.items())
