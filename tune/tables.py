"""A search's result as rows of text, for its report and the command line."""

from typing import Any

from fbcc.config.keys import Flat
from fbcc.evaluation.results import format_metric, is_score, label_with_unit
from fbcc.reports.document import Table

from .spec import Search
from .trade_off import SIZE_METRIC
from .trials import Trial


def format_settings(chosen: Flat) -> list[str]:
    return [f"{key}={format_setting(value)}" for key, value in chosen.items()]


def format_setting(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def build_trials_table(search: Search, trials: list[Trial]) -> Table:
    objective, shown = search.objectives[0], [search.space.abbreviate(trial.chosen) for trial in trials]
    keys = dict.fromkeys(key for settings in shown for key in settings)
    rows = [["trial", label_with_unit(objective), *keys]]
    for trial, settings in zip(trials, shown, strict=True):
        outcome = format_metric(trial.values[objective], objective) if trial.state == "complete" else trial.state
        rows.append([_format_trial(trial.number), outcome, *(format_setting(settings.get(key, "-")) for key in keys)])
    return Table("Every trial", rows, "Each trial's settings, and its score on one seed.")


def build_tables(summary: dict[str, Any]) -> list[Table]:
    students = [_build_students_table(summary)] if summary["students"] else []
    return [_build_candidates_table(summary), _build_front_table(summary), *students]


def _build_students_table(summary: dict[str, Any]) -> Table:
    objective = summary["objectives"][0]
    rows = [["student", "parameters/students", SIZE_METRIC, "trials", f"best {label_with_unit(objective)}"]]
    for entry in summary["students"]:
        counts = [f"{entry[key]:,}" for key in ("students", "learned", "trials")]
        rows.append([entry["student"], *counts, format_metric(entry["best"], objective)])
    caption = "Each student's parameters with the winner's other settings, and its best trial, which had its own."
    return Table("What each student costs", rows, caption)


def _build_candidates_table(summary: dict[str, Any]) -> Table:
    objective, others = summary["objectives"][0], list(summary["candidates"][0]["beside"])

    def format_interval(estimate: dict[str, Any] | None) -> str:
        if estimate is None:
            return "failed"
        mean, margin = format_metric(estimate["mean"], objective), format_metric(estimate["margin"], objective)
        return f"{mean} ± {margin} (n={estimate['n']})"

    # The verdict rests on the first of these, which even a phone shows.
    columns = {"report": "on reserved images"} if summary["best"]["reported_on"] != objective else {}
    columns["selection"] = "on fresh seeds"
    rows = [["candidate", *columns.values(), "in the search", *(f"by {name}" for name in others)]]
    for candidate in summary["candidates"]:
        in_search = format_metric(summary["trials"][candidate["trial"]]["value"], objective)
        intervals = [format_interval(candidate[column]) for column in columns]
        beside = [format_metric(candidate["beside"].get(name, {}).get("mean"), objective) for name in others]
        rows.append([_format_trial(candidate["trial"]), *intervals, in_search, *beside])
    for role in ("floor", "ceiling"):
        if summary.get(role) and summary["floor"]["metric"] == summary["best"]["reported_on"]:
            name = role if role == "ceiling" else f"floor: {summary[role]['method']}"
            row = [name, format_interval(summary[role]), *["-"] * len(columns)]
            rows.append(row + ["-"] * len(others))
    caption = f"{objective} of the base preset and the best trials, rerun on fresh seeds: means with 95% t intervals."
    return Table(f"{objective} of the candidates{', %' if is_score(objective) else ''}", rows, caption)


def _build_front_table(summary: dict[str, Any]) -> Table:
    """Tabulate the Pareto front of the objectives, or of the only objective against the parameters kept."""
    objectives = summary["objectives"]
    numbers = summary["pareto"] if len(objectives) > 1 else [point["trial"] for point in summary["trade_off"]]
    names = dict.fromkeys([*objectives, SIZE_METRIC])
    rows = [["trial", *map(label_with_unit, names)]]
    for trial in (summary["trials"][number] for number in numbers):
        values = trial["values"] | {SIZE_METRIC: trial["learned"]}
        rows.append([_format_trial(trial["number"]), *(format_metric(values[name], name) for name in names)])
    return Table("Pareto front", rows, "The trials that no other beats on every measure, each on one seed.")


def _format_trial(number: int) -> str:
    return f"trial {number}" if number else "base preset"
