"""The summary of a run's history: its score matrices, sizes and time."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from fbcc.evaluation.transfer import forgetting
from fbcc.training.events import Event, TaskDone


def summarise(history: Sequence[Event]) -> dict[str, Any]:
    """Return the part of `fbcc train --json` that training decides, as of the last finished task."""
    tasks = [event for event in history if isinstance(event, TaskDone)]
    last = tasks[-1].evaluation
    scores = {}
    for protocol, row in last["rows"].items():
        if any(protocol not in task.evaluation["rows"] for task in tasks):
            continue  # The run began under a release without this protocol.
        matrix = [task.evaluation["rows"][protocol]["tasks"] for task in tasks]
        if len(row["tasks"]) > len(tasks):  # Trained offline, as one task.
            matrix = [[fmean(row["tasks"])]]
        scores[protocol] = {
            "matrix": matrix,
            "by_task": row["tasks"],
            **row["overall"],
            "forgetting": forgetting(matrix),
        }
    return {
        "seconds": sum(event.seconds for event in history),
        "scores": scores,
        "newest_task": {name: [task.evaluation["newest_task"][name] for task in tasks] for name in last["newest_task"]},
        "parameters": tasks[-1].parameters,
        "stored": tasks[-1].stored,
        "clusters": tasks[-1].clusters,
        "warnings": last["warnings"],
        "hardware": sorted({task.hardware for task in tasks if task.hardware}),
        "versions": list(dict.fromkeys(event.version for event in history)),
    }
