"""`fbcc best`."""

import json

from fbcc.cli.console import Output
from fbcc.config.reading import to_yaml
from fbcc.roots.tune import champion, trade_off
from fbcc.storage.workspace import Workspace
from fbcc.tracking.store import Store


def run(experiment: str, most: float | None, place: str, output: Output) -> None:
    summary = json.loads(_read(experiment, "result.json", Workspace.at(place)))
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


def _read(experiment: str, file: str, workspace: Workspace) -> str:
    if (path := workspace.search(experiment) / file).exists():  # A search's own name works too, and needs no MLflow.
        return path.read_text(encoding="utf-8")
    (store := Store.of(workspace)).require_present()
    return champion.fetch(store, experiment, file)
