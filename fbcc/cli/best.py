"""`fbcc best`."""

from typing import Any

from fbcc import storage
from fbcc.cli.console import Output
from fbcc.roots.tune import best, champion, trade_off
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
    text = best.settings_file(summary, number, verdict)
    output.result({"config": best.tuned_config(summary, number), "run_id": run_id}, text.rstrip())


def _summary(experiment: str, workspace: Workspace) -> dict[str, Any]:
    """The result of the search of this name, or else of the search that chose this experiment's champion."""
    if (workspace.search(experiment) / "result.json").exists():
        return best.stored_summary(experiment, workspace)
    with Store.for_workspace(workspace).for_reading() as store:
        summary = champion.summary(store, experiment)
    # Only the search's own folder has its inputs.
    folder = workspace.search(summary["name"])
    is_here = (folder / "result.json").exists() and storage.read_record(folder / "result.json") == summary
    return best.stored_summary(summary["name"], workspace) if is_here else summary
