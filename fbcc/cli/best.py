"""`fbcc best`."""

import logging
from typing import Any

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.cli.console import Output
from fbcc.config.keys import Flat
from fbcc.roots.tune import best, champion, shrinking, trade_off
from fbcc.runs.streams import Streams
from fbcc.storage.workspace import Workspace
from fbcc.tracking.store import Store

log = logging.getLogger(__name__)


def run(
    name: str,
    max_parameters: float | None,
    within: float | None,
    overrides: Flat,
    workspace_folder: str,
    output: Output,
) -> None:
    """Print the settings of a search's winner, or of a smaller model."""
    if within is not None and max_parameters is not None:
        raise BadInput("give --within or --max-parameters, and not both")
    if overrides and within is None:
        raise BadInput(f"{next(iter(overrides))} is a setting for the runs of --within. Nothing else here trains")
    workspace = Workspace.locate(workspace_folder)
    summary = _load_summary(name, workspace)
    if within is not None:
        _print_smallest(summary, within, overrides, workspace, output)
        return
    winner = summary["best"]
    trial = None if max_parameters is None else trade_off.find_best_within(summary, max_parameters)
    if trial and trial["number"] != winner["trial"]:
        number, run_id = trial["number"], trial["run_id"]
        verdict = f"the best within {max_parameters:,.0f} parameters, judged on one seed"
    else:
        number, run_id, verdict = winner["trial"], winner["run_id"], winner["verdict"]
    text = best.format_settings_file(summary, number, verdict)
    output.print_result({"config": best.make_tuned_config(summary, number), "run_id": run_id}, text.rstrip())


def _print_smallest(
    summary: dict[str, Any], within: float, overrides: Flat, workspace: Workspace, output: Output
) -> None:
    """Print the smallest settings that are confirmed to be close to the winner, or else the winner's own."""
    shrunk = shrinking.search_smaller(summary, within, overrides, Streams(workspace))
    sentence = shrunk["best"]["sentence"] if shrunk else "The winner already has the smallest student and M."
    is_confirmed = bool(shrunk and shrunk["best"]["trial"])
    log.info("%s", sentence)
    source = shrunk if shrunk and is_confirmed else summary
    number = source["best"]["trial"]
    about = {"confirmed": is_confirmed, "sentence": sentence, "report": shrunk and shrunk["report"]}
    document = {"config": best.make_tuned_config(source, number), "run_id": source["best"]["run_id"], **about}
    output.print_result(document, best.format_settings_file(source, number, sentence.rstrip(".")).rstrip())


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
