"""A search's report."""

from typing import Any

from fbcc.groups.glossary import background
from fbcc.pages.report import Document
from fbcc.storage.spreadsheets import to_csv

from . import plots
from .selection import Selection
from .spec import Search
from .tables import settings_of, tables_of
from .trials import Trial

ENOUGH_TRIALS = 10  # To speak of importances in the outcome.


def of(search: Search, trials: list[Trial], selection: Selection, summary: dict[str, Any]) -> Document:
    outcome = [selection.sentence]
    if selection.winner.trial.number:
        outcome.append(f"It sets {', '.join(settings_of(selection.winner.trial.chosen))}.")
    if (shares := summary["importance"]) and sum(trial.state == "complete" for trial in trials) >= ENOUGH_TRIALS:
        outcome.append(f"Among the trials, {max(shares, key=shares.get)} explains the most.")
    notes = [
        "± is a 95% t interval over fresh seeds. The verdict is corrected for the number of candidates and of rounds.",
        "Each trial ran on one seed, so the front and the importances are hints, and only the verdict is tested.",
    ]
    notes += [
        f"{trial.name} {trial.state}: {trial.reason}" for trial in trials if trial.state in ("failed", "rejected")
    ]
    runs = [result for candidate in selection.candidates for result in candidate.finished.values()]
    lists = background(dict.fromkeys([*search.objectives, selection.reported_on]), search.command, runs)
    return Document(
        search.name, search.command, outcome, tables_of(summary), notes, plots.of(search, trials, summary), lists
    )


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
