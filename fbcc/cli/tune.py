"""What `fbcc tune` prints."""

from collections import Counter
from typing import Any

from fbcc.cli.console import table
from fbcc.roots.tune.tables import settings_of, tables_of


def describe(summary: dict[str, Any]) -> str:
    trials, best = summary["trials"], summary["best"]
    states = ", ".join(f"{count} {state}" for state, count in Counter(trial["state"] for trial in trials).items())
    tables = [f"{shown.title}\n{table(shown.rows)}" for shown in tables_of(summary)]
    selected = "\n  ".join([f"Selected trial {best['trial']}:", *settings_of(trials[best["trial"]]["chosen"])])
    notes = "\n".join([*summary["outcome"][-2:], *summary["notes"]])
    files = f"Config: {best['path']}\nReport: {summary['report']}"
    if why := summary["next"].get("See why the winner won"):
        files += f"\nTo see why it won: {why}"
    return "\n\n".join([f"{len(trials)} trials: {states}", *tables, notes, selected, files, best["sentence"]])
