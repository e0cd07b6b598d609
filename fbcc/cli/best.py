"""`fbcc best`."""

from typing import Any

from fbcc import storage
from fbcc.cli.console import Output
from fbcc.roots.tune import champion, trade_off
from fbcc.storage.workspace import Workspace
from fbcc.tracking.store import Store


def run(experiment: str, most: float | None, place: str, output: Output) -> None:
    """Print the settings of a search's winner, or of its best trial with at `most` so many parameters."""
    summary = _summary(experiment, Workspace.at(place))
    winner = summary["best"]
    trial = None if most is None else trade_off.best_within(summary, most)
    if trial and trial["number"] != winner["trial"]:
        number, run_id = trial["number"], trial["run_id"]
        verdict = f"the best within {most:,.0f} parameters, judged on one seed"
    else:
        number, run_id, verdict = winner["trial"], winner["run_id"], winner["verdict"]
    text = champion.settings_file(summary, number, verdict)
    output.result({"config": champion.tuned_config(summary, number), "run_id": run_id}, text.rstrip())


def _summary(experiment: str, workspace: Workspace) -> dict[str, Any]:
    """The result of the search of this name, or else of the search that chose this experiment's champion."""
    path = workspace.search(experiment) / "result.json"
    if path.exists():
        return storage.read_record(path)
    with Store.of(workspace).for_reading() as store:
        return champion.summary(store, experiment)
