"""Users' metrics, worked out from a run's predictions. They are never part of training, so any can be added later."""

import math
from collections.abc import Iterable

import numpy as np

from fbcc.config import plugins
from fbcc.config.plugins import Plugin
from fbcc.evaluation import predictions
from fbcc.training.events import TaskDone

EXAMPLE = predictions.packed([(np.array([0, 0, 1, 1, 1, 2, 2, 0]), np.array([0, 0, 0, 1, 1, 2, 2, 2]))])


def after(task: TaskDone, metrics: Iterable[Plugin]) -> dict[str, dict[str, float | None]]:
    """By protocol and name. Empty for a run of a release that kept no predictions."""
    rows = task.evaluation["rows"].items()
    kept = {protocol: row["predictions"] for protocol, row in rows if "predictions" in row}
    return {protocol: {metric.name: _value(metric, text) for metric in metrics} for protocol, text in kept.items()}


def require_working() -> None:
    for metric in plugins.of_kind("metric"):
        _value(metric, EXAMPLE)


def _value(metric: Plugin, text: str) -> float | None:
    with plugins.blamed(f"the {metric} failed"):
        value = predictions.measure(metric.value, text)
    return value if math.isfinite(value) else None
