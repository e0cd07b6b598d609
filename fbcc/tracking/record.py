"""What MLflow should hold about a run, search or study. This module does not import MLflow."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from fbcc import storage
from fbcc.reports.document import Document
from fbcc.training.events import Event

State = Literal["running", "complete", "failed", "interrupted", "pruned"]

RUN_ID, INSPECTION_FILE = "mlflow.json", "inspection.html"


@dataclass(frozen=True)
class RunRecord:
    folder: Path
    experiment: str
    name: str
    params: Mapping[str, Any]
    tags: Mapping[str, str]
    state: State = "running"
    reason: str | None = None
    history: Sequence[Event] | None = ()
    """The events so far. With None they are read from the folder, if MLflow may lack any."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    """The metrics of a finished run, which plug-ins can add to later."""
    with_model: bool = True
    """Whether a finished run's model goes into MLflow too."""
    traceback: str | None = None
    """The path of a failed run's traceback."""
    inspect: Callable[[Sequence[Event]], Document] | None = None
    """The function that says, from a finished run's history, why it scored as it did."""
    started: float = field(default_factory=time.time)


class Page(NamedTuple):
    """The report of a search or study, as its run in MLflow shows it."""

    run_id: str
    files: Mapping[str, bytes]
    description: str


def read_run_id(folder: Path) -> str | None:
    """Return the id of the MLflow run that last recorded `folder`."""
    return storage.read_record(folder / RUN_ID)["run_id"] if (folder / RUN_ID).exists() else None
