"""A search's winner as settings. This needs no MLflow."""

from typing import Any

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.config.keys import Flat, did_you_mean, flatten, nest
from fbcc.config.reading import to_yaml
from fbcc.experiments.ledger import FILE as LEDGER_FILE
from fbcc.migrations import workspaces as migrations
from fbcc.runs.archive import download_if_remote, format_plugins_override, rebase_paths
from fbcc.runs.identity import has_begun
from fbcc.runs.run import Result
from fbcc.storage.workspace import Workspace

FILE = "best.yaml"


def make_tuned_config(summary: Result, trial: int) -> dict[str, Any]:
    """Return a trial's settings, with what tuned them. They lack its name and experiment, so they start a new run."""
    config = summary["trials"][trial]["config"]
    fresh_seeds = max(candidate["seeds"] for candidate in map(migrations.candidate, summary["candidates"]))
    last_seed = max(config["seed"] + fresh_seeds, config.get("tuned", {}).get("last_seed") or 0)
    tuned = {"objective": summary["objectives"][0], "last_seed": last_seed}
    if "evidence" in summary:  # Earlier releases kept no ledger.
        tuned["ledger"] = f"{summary['folder']}/{LEDGER_FILE}"
    return config | {"name": None, "tracking": config["tracking"] | {"experiment": None}, "tuned": tuned}


def load_winner(summary: Result, overrides: Flat) -> dict[str, Any]:
    """Return the settings of a search's winner, for a command that will run it with these `overrides`."""
    winner = make_tuned_config(summary, summary["best"]["trial"])
    if winner.get("plugins") and "plugins" not in overrides:
        (word,) = format_plugins_override(winner["plugins"])
        raise BadInput(f"{summary['name']} used plug-ins, and stored code runs only when you name it. Add: {word}")
    return winner


def load_summary(name: str, workspace: Workspace) -> Result:
    """Load the result of a finished search, with paths to its archived files that this machine can read."""
    folder = workspace.search_folder(name)
    if not (folder / "result.json").exists():
        finished = [file.parent.name for file in workspace.root.glob("searches/*/result.json")]
        state = "has not finished" if has_begun(folder) else f"is not in {workspace.root}"
        raise BadInput(f"the search {name!r} {state}.{did_you_mean(name, finished)}")
    summary = storage.read_record(folder / "result.json")
    local_folder = download_if_remote(folder, workspace)
    for trial in summary["trials"]:
        trial["config"] = nest(rebase_paths(flatten(trial["config"]), summary.get("folder"), local_folder))
    return summary | {"folder": str(folder)}


def format_settings_file(summary: Result, trial: int, verdict: str) -> str:
    comment = f"# trial-{trial:03d} of the search {summary['name']}: {verdict}."
    return f"{comment}\n{to_yaml(make_tuned_config(summary, trial))}"
