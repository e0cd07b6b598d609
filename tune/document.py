"""A search's report."""

import shlex
from typing import Any

from fbcc.groups.glossary import background, data_of, what_seeds_vary
from fbcc.pages.report import Document
from fbcc.storage.spreadsheets import to_csv

from . import plots
from .importance import FEWEST_TRIALS
from .selection import Selection
from .spec import Search
from .tables import settings_of, tables_of, trials_table
from .trials import Trial


def of(search: Search, trials: list[Trial], selection: Selection, summary: dict[str, Any]) -> Document:
    outcome = [selection.sentence]
    if selection.winner.trial.number:
        outcome.append(f"It sets {', '.join(settings_of(selection.winner.trial.chosen))}.")
    outcome += [about_importance(summary), f"The base preset is {search.settings.base}, on {data_of(search.base)}."]
    notes = [
        f"± is a 95% t interval over fresh seeds. {what_seeds_vary(search.on_fresh_seed({}, 0))}",
        "The verdict is corrected for the number of candidates and of rounds.",
        "Each trial ran on one seed, so the front and the importances are hints, and only the verdict is tested.",
    ]
    if search.trials < search.settings.trials:
        notes.append(f"The space holds only {search.trials} different runs, so the search stopped there.")
    notes += [
        f"{trial.name} {trial.state}: {trial.reason}" for trial in trials if trial.state in ("failed", "rejected")
    ]
    runs = [result for candidate in selection.candidates for result in candidate.finished.values()]
    metrics = dict.fromkeys([*search.objectives, selection.reported_on])
    lists = {"What to run next": summary["next"]} | background(metrics, search.command, runs)
    tables = [*tables_of(summary), trials_table(summary, list(search.space.dimensions))]
    return Document(search.name, search.command, outcome, tables, notes, plots.of(search, trials, summary), lists)


def next_steps(search: Search, selection: Selection, best_file: str, workspace: str) -> dict[str, str]:
    """Commands, by what each is for."""
    steps = {"Train the winner": shlex.join(["fbcc", "train", best_file])}
    if search.config(selection.winner.trial.chosen).method.name == "fbcc":
        steps["See which of its components matter"] = shlex.join(["fbcc", "ablate", "components", f"base={best_file}"])
    if not search.is_exhaustive:
        more = shlex.join([f"name={search.name}", f"trials={2 * search.trials}"])
        steps["Search further"] = f"{search.command} {more}"
    if search.base.tracking.enabled:
        steps["Compare the trials in MLflow"] = shlex.join(["fbcc", "ui", search.name])
    return {purpose: f"{command} --workspace {shlex.quote(workspace)}" for purpose, command in steps.items()}


def about_importance(summary: dict[str, Any]) -> str:
    if shares := summary["importance"]:
        key = next(iter(shares))
        explained = shares[key] * summary["explained"]
        return f"{key} matters most: it explains {explained:.0%} of the variance between the trials' scores."
    if sum(trial["state"] in ("complete", "pruned") for trial in summary["trials"]) < FEWEST_TRIALS:
        return f"There are too few trials to tell which setting matters. That takes at least {FEWEST_TRIALS}."
    return "No setting stands out from chance, so there are too few trials to tell which one matters."


def trials_csv(search: Search, summary: dict[str, Any]) -> str:
    keys = list(search.space.dimensions)
    rows = [
        [
            trial["number"],
            trial["state"],
            *map(trial["values"].get, search.objectives),
            trial["parameters"],
            *map(trial["chosen"].get, keys),
        ]
        for trial in summary["trials"]
    ]
    return to_csv([["trial", "state", *search.objectives, "parameters", *keys], *rows])
