"""A search's result as rows of text, for its report and the command line."""

from typing import Any

from fbcc.config.keys import Flat
from fbcc.evaluation.results import is_score, shown, with_unit
from fbcc.experiments.report import Table

from .trade_off import SIZE


def settings_of(chosen: Flat) -> list[str]:
    return [f"{key}={_brief(value)}" for key, value in chosen.items()]


def _brief(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def trials_table(summary: dict[str, Any], keys: list[str]) -> Table:
    objective = summary["objectives"][0]
    rows = [["trial", with_unit(objective), *keys]]
    for trial in summary["trials"]:
        outcome = shown(trial["value"], objective) if trial["state"] == "complete" else trial["state"]
        rows.append([_label(trial["number"]), outcome, *(_brief(trial["chosen"].get(key, "-")) for key in keys)])
    return Table("Every trial", rows, "Each trial's settings, and its score on one seed.")


def tables_of(summary: dict[str, Any]) -> list[Table]:
    return [_candidates(summary), _front(summary)]


def _candidates(summary: dict[str, Any]) -> Table:
    objective, others = summary["objectives"][0], list(summary["candidates"][0]["beside"])

    def interval(estimate: dict[str, Any] | None) -> str:
        if estimate is None:
            return "failed"
        return f"{shown(estimate['mean'], objective)} ± {shown(estimate['margin'], objective)} (n={estimate['n']})"

    columns = ["selection"] + (["report"] if summary["best"]["reported_on"] != objective else [])
    header = ["candidate", "in the search", "on fresh seeds", "on reserved images"][: 2 + len(columns)]
    rows = [[*header, *(f"by {name}" for name in others)]]
    for candidate in summary["candidates"]:
        own = [
            shown(summary["trials"][candidate["trial"]]["value"], objective),
            *(interval(candidate[column]) for column in columns),
        ]
        beside = [shown(candidate["beside"].get(name, {}).get("mean"), objective) for name in others]
        rows.append([_label(candidate["trial"]), *own, *beside])
    caption = f"{objective} of the base preset and the best trials, rerun on fresh seeds: means with 95% t intervals."
    return Table(f"{objective} of the candidates{', %' if is_score(objective) else ''}", rows, caption)


def _front(summary: dict[str, Any]) -> Table:
    """Of the objectives; or, if there is only one, of that against the parameters kept."""
    objectives = summary["objectives"]
    numbers = summary["pareto"] if len(objectives) > 1 else [point["trial"] for point in summary["trade_off"]]
    names = dict.fromkeys([*objectives, SIZE])
    rows = [["trial", *map(with_unit, names)]]
    for trial in (summary["trials"][number] for number in numbers):
        values = trial["values"] | {SIZE: trial["parameters"]}
        rows.append([_label(trial["number"]), *(shown(values[name], name) for name in names)])
    return Table("Pareto front", rows, "The trials that no other beats on every measure, each on one seed.")


def _label(number: int) -> str:
    return f"trial {number}" if number else "base preset"
