"""Every accuracy matrix and loss curve in a workspace, as one long table."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from fbcc.config import plugins
from fbcc.runs import identity, plugin_metrics
from fbcc.runs.workspace import walk
from fbcc.storage.workspace import Workspace
from fbcc.training import checkpoints
from fbcc.training.events import EpochDone, Event

COLUMNS = {
    **dict.fromkeys(["kind", "group", "name", "variant"], "string"),
    **dict.fromkeys(["trial", "seed", "task", "epoch", "on_task"], "Int64"),
    "metric": "string",
    "value": "float64",
}


def tabulate_history(workspace: Workspace, name: str | None) -> pd.DataFrame:
    rows = []
    for folder in sorted(walk.list_work(workspace, name), key=str):
        for run in walk.list_runs(folder):
            if not identity.has_begun(run.folder):
                continue
            about = {
                "kind": run.kind,
                "group": None if run.kind == "run" else folder.name,
                "name": run.name,
                "variant": run.variant,
                "trial": run.trial and run.trial["number"],
                "seed": identity.read_identity(run.folder)["seed"],
            }
            for event in checkpoints.read_history(run.folder / "checkpoints"):
                rows += [about | {"task": event.task} | figure for figure in _list_figures(event)]
    return pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)


def _list_figures(event: Event) -> Iterator[dict[str, Any]]:
    if isinstance(event, EpochDone):
        for term, loss in event.losses.items():
            yield {"metric": f"loss/{term}", "epoch": event.epoch, "value": loss}
        return
    added = plugin_metrics.compute_after_task(event, plugins.list_by_kind("metric"))
    for protocol, row in event.evaluation["rows"].items():
        for task, score in enumerate(row["tasks"], 1):
            yield {"metric": protocol, "on_task": task, "value": score}
        for measure, overall in (row["overall"] | added.get(protocol, {})).items():
            yield {"metric": f"{protocol}/{measure}", "value": overall}
