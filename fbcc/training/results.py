"""A run's history as the figures that people read."""

from collections.abc import Sequence
from typing import Any

from fbcc.evaluation.metrics import forgetting
from fbcc.training.events import Event, TaskDone


def with_total(counts: dict[str, int]) -> dict[str, int]:
    return counts | {"total": sum(counts.values())}


def summarise(history: Sequence[Event]) -> dict[str, Any]:
    """The part of `fbcc train --json` that training decides, as of the last finished task."""
    tasks = [event for event in history if isinstance(event, TaskDone)]
    last = tasks[-1].evaluation
    scores = {}
    for protocol, row in last["rows"].items():
        matrix = [task.evaluation["rows"][protocol]["tasks"] for task in tasks]
        scores[protocol] = {"matrix": matrix, **row["overall"], "forgetting": forgetting(matrix)}
    return {
        "seconds": sum(event.seconds for event in history),
        "scores": scores,
        "newest_task": {name: [task.evaluation["newest_task"][name] for task in tasks] for name in last["newest_task"]},
        "parameters": tasks[-1].parameters,
        "warnings": last["warnings"],
    }


def metrics(summary: dict[str, Any]) -> dict[str, float]:
    """A summary's single numbers, under the names that MLflow, searches and studies share."""
    flat = {f"parameters/{part}": count for part, count in summary["parameters"].items()}
    flat |= {f"newest_task/{name}": values[-1] for name, values in summary["newest_task"].items()}
    for protocol, score in summary["scores"].items():
        flat |= {f"{protocol}/task_{task}": value for task, value in enumerate(score["matrix"][-1], 1)}
        flat |= {f"{protocol}/{name}": value for name, value in score.items() if name != "matrix" and value is not None}
    return flat | {"seconds": summary["seconds"]}
