"""A search's report."""

import shlex
from pathlib import Path
from typing import Any

from fbcc.basics.wording import format_count
from fbcc.config.layers import list_base_methods
from fbcc.evaluation.results import is_score
from fbcc.experiments import glossary
from fbcc.experiments.ledger import Evidence
from fbcc.reports.document import Document
from fbcc.runs.announcing import amend_command
from fbcc.runs.archive import Archive, format_plugins_override
from fbcc.storage.spreadsheets import to_csv

from . import plots
from . import trials as trial_files
from .edges import Edge, describe_edges, find_edges, widen_command
from .importance import MIN_TRIALS
from .selection import Selection
from .spec import Search
from .tables import build_tables, build_trials_table, format_settings
from .trials import Trial

WIDEN = "Search a wider range"


def build_document(
    search: Search, trials: list[Trial], selection: Selection, summary: dict[str, Any], archive: Archive
) -> Document:
    outcome = [selection.sentence]
    if summary["floor"]:
        outcome.append(summary["floor"]["sentence"])
    if selection.winner.trial.number:
        settings = format_settings(search.space.abbreviate(selection.winner.trial.chosen))
        outcome.append(f"The winner sets {', '.join(settings)}.")
    outcome += describe_edges([Edge(**edge) for edge in summary["edges"]])
    outcome.append(describe_importance(summary))
    outcome.append(f"The base preset is {search.source}, on {glossary.describe_data(search.base)}.")
    is_covered = not is_score(selection.reported_on) or selection.winner.covers_images(selection.reported_on)
    notes = [
        glossary.describe_coverage([search.configure_rerun({}, 0)], [] if is_covered else [selection.reported_on]),
        "The verdict is corrected for the number of candidates and of rounds.",
        "Each trial ran on one seed, so the front is only a hint.",
    ]
    if search.base.data.without_reserved:
        notes.append(
            f"The reserved images are kept for the study {search.resumes_as}, so rely on that study's verdicts."
        )
    elif is_score(selection.reported_on):
        notes.append(Evidence(**summary["evidence"]).describe("the winner"))
    if search.settings.select.floor and not summary["floor"]:
        notes.append("There is no floor, because no method that trains nothing could finish on this data.")
    notes += _write_notes(search, trials, selection)
    runs = [result for candidate in selection.candidates for result in candidate.finished.values()]
    metrics = dict.fromkeys([*search.objectives, selection.reported_on])
    lists = {"What to run next": summary["next"]}
    lists |= glossary.make_repeat_section(archive, summary["repeat"], search.base)
    lists |= glossary.make_background_sections(metrics, search.command, runs)
    tables = [*build_tables(summary), build_trials_table(search, trials)]
    figures = plots.draw_plots(search, trials, summary)
    return Document(search.name, search.command, outcome, tables, notes, figures, lists)


def add_trials_so_far(search: Search, folder: Path, document: Document) -> Document:
    """Add the trials to the report of a search that has not ended."""
    trials = trial_files.load(folder)
    if not trials:
        return document
    edges = find_edges(search, trials)
    lists = {"What to run next": _suggest_growth(search, edges)} if edges else {}
    return document._replace(
        outcome=[*document.outcome, *describe_edges(edges)],
        tables=[*document.tables, build_trials_table(search, trials)],
        plots=plots.draw_history(search, trials),
        lists=lists | document.lists,
    )


def _suggest_growth(search: Search, edges: list[Edge]) -> dict[str, str]:
    """Return the commands that let the search go on, by their purpose."""
    if search.resumes_as != search.name or search.settings.select.within:
        return {}
    minutes = search.settings.budget.minutes
    more = {"budget.minutes": f"{2 * minutes:g}"} if minutes else {"trials": 2 * search.trials}
    further = amend_command(search.command, {"name": search.name} | more)
    steps = {WIDEN: widen_command(search, edges, further)} if edges else {}
    return steps if search.is_exhaustive else steps | {"Search further": further}


def _write_notes(search: Search, trials: list[Trial], selection: Selection) -> list[str]:
    notes, looks = [], selection.looks
    if len(trials) < search.trials:
        notes.append(f"Its budget of {search.settings.budget.minutes:g} minutes ended it after {len(trials)} trials.")
    elif search.trials < search.settings.trials:
        notes.append(
            f"The space holds only {format_count(search.trials, 'different run')}, so the search stopped there."
        )
    if outside := [str(trial.number) for trial in trials if not search.is_inside(trial)]:
        notes.append(f"These trials lie outside the space as it is now, and cannot win: {', '.join(outside)}.")
    if search.warm_start:
        notes.append(f"It started from {search.warm_start.name}, whose scores only guided the sampler.")
    if len(looks.candidates) > 1:
        notes.append(
            f"This is look {len(looks.candidates)} at these images, "
            f"so the verdict is corrected for all {len(looks.rivals)} candidates that any look had."
        )
    notes += looks.describe_extensions()
    unscored = [trial for trial in trials if trial.state in ("failed", "rejected")]
    return notes + [f"{trial.name} {trial.state}: {trial.reason}" for trial in unscored]


def suggest_next_steps(search: Search, summary: dict[str, Any], workspace: str) -> dict[str, str]:
    """Return commands to run next, by their purpose."""
    best_file, winner = summary["best"]["path"], summary["trials"][summary["best"]["trial"]]
    steps = {}
    if winner["number"]:
        plugin_words = format_plugins_override(winner["config"]["plugins"])
        command = ["fbcc", "ablate", "winner", f"search={search.name}", *plugin_words]
        steps["See why the winner won"] = shlex.join(command)
    steps["Train the winner"] = shlex.join(["fbcc", "train", best_file])
    method = winner["config"]["method"]["name"]
    if "fbcc" in (method, *list_base_methods(method)):
        steps["See which of its components matter"] = shlex.join(["fbcc", "ablate", "components", f"base={best_file}"])
    steps |= _suggest_growth(search, [Edge(**edge) for edge in summary["edges"]])
    steps["See which classes the winner confuses"] = shlex.join(["fbcc", "inspect", search.name])
    if search.base.tracking.enabled:
        steps["Compare the trials in MLflow"] = shlex.join(["fbcc", "ui", search.name])
    return {purpose: f"{command} --workspace {shlex.quote(workspace)}" for purpose, command in steps.items()}


def describe_importance(summary: dict[str, Any]) -> str:
    if shares := summary["importance"]:
        key = next(iter(shares))
        explained = shares[key] * summary["explained"]
        if summary["confounded"]:
            return (
                f"{key} explains {explained:.0%} of the variance between the trials' scores. But the sampler chose it "
                f"along with {', '.join(summary['confounded'])}, so the trials cannot tell which of these matters."
            )
        return f"{key} matters most: it explains {explained:.0%} of the variance between the trials' scores."
    if sum(trial["state"] in ("complete", "pruned") for trial in summary["trials"]) < MIN_TRIALS:
        return f"There are too few trials to tell which setting matters. That takes at least {MIN_TRIALS}."
    return "No setting stands out from chance, so there are too few trials to tell which one matters."


def format_trials_csv(search: Search, summary: dict[str, Any]) -> str:
    keys = list(search.space.by_setting)
    rows = [["trial", "state", *search.objectives, "parameters", *keys]]
    for trial in summary["trials"]:
        scores = map(trial["values"].get, search.objectives)
        settings = map(trial["chosen"].get, keys)
        rows.append([trial["number"], trial["state"], *scores, trial["parameters"], *settings])
    return to_csv(rows)
