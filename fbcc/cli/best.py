"""`fbcc best`."""

from typing import Any

from fbcc import storage
from fbcc.cli.console import Output
from fbcc.config.reading import to_yaml
from fbcc.roots.tune import champion, trade_off
from fbcc.storage.workspace import Workspace
from fbcc.tracking import database
from fbcc.tracking.store import Store


def run(experiment: str, most: float | None, place: str, output: Output) -> None:
    summary = _summary(experiment, Workspace.at(place))
    winner, trial = summary["best"], None if most is None else trade_off.best_within(summary, most)
    if trial and trial["number"] != winner["trial"]:
        config = trial["config"] | {"name": None, "tracking": trial["config"]["tracking"] | {"experiment": None}}
        run_id = trial["run_id"]
        about = f"the best within {most:,.0f} parameters, judged on one seed"
    else:
        config, run_id, about = winner["config"], winner["run_id"], winner["verdict"]
    number = trial["number"] if trial else winner["trial"]
    text = f"# trial-{number:03d} of the search {summary['name']}: {about}.\n{to_yaml(config)}"
    output.result({"config": config, "run_id": run_id}, text.rstrip())


def _summary(experiment: str, workspace: Workspace) -> dict[str, Any]:
    database.follow_move(workspace.root)
    if (path := workspace.search(experiment) / "result.json").exists():  # A search's own name needs no MLflow.
        return storage.read_record(path)
    (store := Store.of(workspace)).require_present()
    return champion.summary(store, experiment)
