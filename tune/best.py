"""A search's winner as settings. This needs no MLflow."""

from typing import Any

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.config.keys import flatten, nearest, nest
from fbcc.config.reading import to_yaml
from fbcc.migrations import workspaces as migrations
from fbcc.runs import inputs
from fbcc.runs.identity import has_begun
from fbcc.runs.run import Result
from fbcc.storage.workspace import Workspace

FILE = "best.yaml"


def tuned_config(summary: Result, trial: int) -> dict[str, Any]:
    """A trial's settings, with what tuned them. Without its name or experiment, it starts a run of its own."""
    config = summary["trials"][trial]["config"]
    fresh_seeds = max(candidate["seeds"] for candidate in map(migrations.candidate, summary["candidates"]))
    last_seed = max(config["seed"] + fresh_seeds, config.get("tuned", {}).get("last_seed") or 0)
    tuned = {"objective": summary["objectives"][0], "last_seed": last_seed}
    return config | {"name": None, "tracking": config["tracking"] | {"experiment": None}, "tuned": tuned}


def stored_summary(name: str, workspace: Workspace) -> Result:
    """The result of a finished search, naming its inputs where they can be read on this machine now."""
    folder = workspace.search(name)
    if not (folder / "result.json").exists():
        finished = [file.parent.name for file in workspace.root.glob("searches/*/result.json")]
        state = "has not finished" if has_begun(folder) else f"is not in {workspace.root}"
        raise BadInput(f"the search {name!r} {state}.{nearest(name, finished)}")
    summary = storage.read_record(folder / "result.json")
    here = inputs.on_this_machine(folder, workspace)
    for trial in summary["trials"]:
        trial["config"] = nest(inputs.moved(flatten(trial["config"]), summary.get("folder"), here))
    return summary


def settings_file(summary: Result, trial: int, verdict: str) -> str:
    return f"# trial-{trial:03d} of the search {summary['name']}: {verdict}.\n{to_yaml(tuned_config(summary, trial))}"
