"""Users' metrics, worked out from a run's predictions. They are never part of training, so any can be added later."""

import math
from collections.abc import Iterable

import numpy as np

from fbcc.config import plugins
from fbcc.config.plugins import Plugin
from fbcc.evaluation import predictions
from fbcc.training.events import TaskDone

EXAMPLE = predictions.pack([(np.array([0, 0, 1, 1, 1, 2, 2, 0]), np.array([0, 0, 0, 1, 1, 2, 2, 2]))])


def compute_after_task(task: TaskDone, metrics: Iterable[Plugin]) -> dict[str, dict[str, float | None]]:
    """Return the metrics after a task, by protocol and name. A run of a release that kept no predictions has none."""
    values = {}
    for protocol, row in task.evaluation["rows"].items():
        if "predictions" in row:
            values[protocol] = {metric.name: _compute_metric(metric, row["predictions"]) for metric in metrics}
    return values


def require_working() -> None:
    for metric in plugins.list_by_kind("metric"):
        _compute_metric(metric, EXAMPLE)


def _compute_metric(metric: Plugin, text: str) -> float | None:
    with plugins.blame_user_code(f"the {metric} failed"):
        value = predictions.apply_metric(metric.value, text)
    return value if math.isfinite(value) else None
