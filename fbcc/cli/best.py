"""`fbcc best`."""

import yaml

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.cli.console import Output
from fbcc.roots.tune import champion
from fbcc.storage.workspace import Workspace
from fbcc.tracking.store import Store


def run(experiment: str, place: str, output: Output) -> None:
    workspace = Workspace.at(place)
    search = workspace.search(experiment)
    if (search / "result.json").exists():  # A search's own name works too, and needs no MLflow.
        text = (search / champion.BEST).read_text(encoding="utf-8")
        run_id = storage.read_record(search / "result.json")["best"]["run_id"]
    elif (store := Store.of(workspace)).is_server or workspace.root.is_dir():
        text, run_id = champion.fetch(store, experiment)
    else:
        raise BadInput(f"there is no workspace at {workspace.root}: run `fbcc tune` first, or pass --workspace")
    output.result({"config": yaml.safe_load(text), "run_id": run_id}, text.rstrip())
