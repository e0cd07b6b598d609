"""`fbcc best`."""

from typing import Any

from fbcc import storage
from fbcc.cli.console import Output
from fbcc.roots.tune import best, champion, trade_off
from fbcc.storage.workspace import Workspace
from fbcc.tracking.store import Store


def run(experiment: str, max_parameters: float | None, workspace_folder: str, output: Output) -> None:
    """Print the settings of a search's winner, or of its best trial with at most `max_parameters`."""
    summary = _load_summary(experiment, Workspace.locate(workspace_folder))
    winner = summary["best"]
    trial = None if max_parameters is None else trade_off.find_best_within(summary, max_parameters)
    if trial and trial["number"] != winner["trial"]:
        number, run_id = trial["number"], trial["run_id"]
        verdict = f"the best within {max_parameters:,.0f} parameters, judged on one seed"
    else:
        number, run_id, verdict = winner["trial"], winner["run_id"], winner["verdict"]
    text = best.format_settings_file(summary, number, verdict)
    output.print_result({"config": best.make_tuned_config(summary, number), "run_id": run_id}, text.rstrip())


def _load_summary(experiment: str, workspace: Workspace) -> dict[str, Any]:
    """Load the result of the search of this name, or else of the search that chose this experiment's champion."""
    if (workspace.search_folder(experiment) / "result.json").exists():
        return best.load_summary(experiment, workspace)
    with Store.for_workspace(workspace).open_read_only() as store:
        summary = champion.load_summary(store, experiment)
    # Only the search's own folder has its inputs.
    folder = workspace.search_folder(summary["name"])
    is_in_workspace = (folder / "result.json").exists() and storage.read_record(folder / "result.json") == summary
    return best.load_summary(summary["name"], workspace) if is_in_workspace else summary
