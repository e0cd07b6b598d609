"""Every run in a workspace as one table, read from its files."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from fbcc import storage
from fbcc.config.keys import Flat, flatten
from fbcc.storage.workspace import Workspace
from fbcc.training import results

ABOUT = ["kind", "group", "name", "trial", "variant", "state", "reason", "run_id", "model"]


def table(workspace: Workspace) -> pd.DataFrame:
    workspace.require_present()
    rows = [{"kind": "run"} | _row(folder) for folder in _runs(workspace.root, "runs/*")]
    rows += [row for search in _sorted(workspace.root.glob("searches/*")) for row in _of_search(search)]
    for folder in _runs(workspace.root, "studies/*/*/seed-*"):
        about = {"kind": "seed", "group": folder.parent.parent.name, "variant": variant_in(folder.parent)}
        rows.append(about | _row(folder))
    names = dict.fromkeys([*ABOUT, *(key for row in rows for key in row)])
    return pd.DataFrame({name: _typed([row.get(name) for row in rows]) for name in names})


def _typed(values: list[Any]) -> pd.Series:
    """Whole numbers and flags stay what they are where some runs lack them."""
    kinds = {type(value) for value in values if value is not None}
    fitting = (({bool}, "boolean"), ({int}, "Int64"), ({int, float}, "float64"), ({str}, "string"))
    return pd.Series(values, dtype=next((dtype for held, dtype in fitting if kinds and kinds <= held), object))


def variant_in(folder: Path) -> str:
    """Release 0.1 kept a variant's name only in its folder's, without punctuation."""
    named = folder / "variant.json"
    return storage.read_record(named)["name"] if named.exists() else folder.name.rpartition("_")[0]


def _of_search(search: Path) -> Iterator[Flat]:
    for file in _sorted(search.glob("trials/trial-*.json")):
        trial, folder = storage.read_record(file), search / "runs" / file.stem
        about = {"group": search.name, "trial": trial["number"]}
        own = _row(folder) if (folder / "config.yaml").exists() else {"name": file.stem, **trial["chosen"]}
        yield about | own | {"kind": "trial", "state": trial["state"], "reason": trial["reason"]}
        for rerun in _runs(search, f"runs/{file.stem}-seed-*"):
            yield about | {"kind": "rerun"} | _row(rerun)


def _row(folder: Path) -> Flat:
    if not (folder / "result.json").exists():
        return flatten(yaml.safe_load((folder / "config.yaml").read_bytes())) | {"state": "unfinished"}
    result = storage.read_record(folder / "result.json")
    about = {"state": "complete", "run_id": result["run_id"], "model": str(folder / "model")}
    return flatten(result["config"]) | about | results.metrics(result)


def _runs(root: Path, pattern: str) -> list[Path]:
    return [file.parent for file in _sorted(root.glob(f"{pattern}/config.yaml"))]


def _sorted(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=str)
