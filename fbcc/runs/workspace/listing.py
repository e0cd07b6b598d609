"""Every run in a workspace as one table, read from its files."""

from typing import Any

import pandas as pd
import yaml

from fbcc.config.keys import Flat, flatten
from fbcc.evaluation import results
from fbcc.runs import tracebacks
from fbcc.runs.workspace import walk
from fbcc.runs.workspace.walk import StoredRun
from fbcc.storage.workspace import Workspace

ABOUT = ["kind", "group", "name", "trial", "variant", "state", "reason", "traceback", "run_id", "model", "version"]


def tabulate_runs(workspace: Workspace) -> pd.DataFrame:
    rows = []
    for folder in sorted(walk.list_work(workspace), key=str):
        experiment = None if walk.get_kind(folder) == "run" else folder.name
        rows += [_read_row(run) | {"group": experiment} for run in walk.list_runs(folder)]
    names = dict.fromkeys([*ABOUT, *(key for row in rows for key in row)])
    return pd.DataFrame({name: _make_column([row.get(name) for row in rows]) for name in names})


def _make_column(values: list[Any]) -> pd.Series:
    """Make a column of its values' own type. `convert_dtypes` would turn a weight of 1.0 into a whole number."""
    kinds = {type(value) for value in values if value is not None}
    fitting = (({bool}, "boolean"), ({int}, "Int64"), ({int, float}, "float64"), ({str}, "string"))
    return pd.Series(values, dtype=next((dtype for types, dtype in fitting if kinds and kinds <= types), object))


def _read_row(run: StoredRun) -> Flat:
    if run.is_finished:
        result = run.read_result()
        about = {"run_id": result["run_id"], "model": str(run.folder / "model")}
        about["version"] = " ".join(result["versions"])
        row = flatten(result["config"]) | about | results.flatten_metrics(result)
    else:
        row = _read_settings(run) | {"traceback": tracebacks.find(run.folder)}
    state, reason = run.read_state()
    if state in ("running", "stopped"):
        state = "running" if run.kind == "trial" else "unfinished"
    trial = run.trial and run.trial["number"]
    return row | {"kind": run.kind, "variant": run.variant, "trial": trial, "state": state, "reason": reason}


def _read_settings(run: StoredRun) -> Flat:
    config = run.folder / "config.yaml"
    if config.exists():
        return flatten(yaml.safe_load(config.read_bytes()))
    return {"name": run.folder.name, **(run.trial["chosen"] if run.trial else {})}
