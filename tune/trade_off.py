"""Accuracy against the parameters learned, which is the trade that FBCC is about. Every search reports it."""

from contextlib import suppress
from typing import Any

from fbcc.basics.errors import BadInput
from fbcc.evaluation.results import metric_sign
from fbcc.runs import checks
from fbcc.runs.streams import Streams

from .spec import Search
from .trials import Trial, find_pareto_front, rank_trials

SIZE_METRIC = "parameters/learned"
STUDENT = "method.student"


def compute_front(trials: list[Trial], sizes: dict[int, int], objective: str) -> list[dict[str, Any]]:
    """Return the complete trials that no smaller one beats, smallest first. `sizes` is by trial number."""
    points = [
        Trial(trial.number, {}, "complete", {objective: trial.values[objective], SIZE_METRIC: sizes[trial.number]})
        for trial in trials
        if trial.number in sizes
    ]
    best = sorted(find_pareto_front(points, [objective, SIZE_METRIC]), key=lambda point: point.values[SIZE_METRIC])
    return [
        {"trial": point.number, "value": point.values[objective], "parameters": point.values[SIZE_METRIC]}
        for point in best
    ]


def compare_students(search: Search, trials: list[Trial], winner: Trial, streams: Streams) -> list[dict[str, Any]]:
    """Return what each searched student would cost under the winner's other settings, and its best trial's score."""
    dimension, students = search.space.dimensions.get(STUDENT), []
    for name in dict.fromkeys(dimension.values if dimension else ()):
        with suppress(BadInput):
            counts = checks.check_run(search.config(winner.chosen | {STUDENT: name}), streams)
            tried = [trial for trial in trials if trial.chosen.get(STUDENT) == name]
            scores = [trial.values[search.objectives[0]] for trial in rank_trials(tried, search.objectives[:1])]
            sizes = {"students": counts["students"], "learned": counts["learned"]}
            students.append({"student": name, **sizes, "trials": len(tried), "best": next(iter(scores), None)})
    return sorted(students, key=lambda student: student["students"])


def find_best_within(summary: dict[str, Any], max_parameters: float) -> dict[str, Any]:
    """Return a search's winner if it keeps at most `max_parameters`, and else the best trial that does."""
    if "trade_off" not in summary:
        raise BadInput(f"{summary['name']} did not record parameters. Run it again under its name; it trains nothing")
    winner = summary["trials"][summary["best"]["trial"]]
    if winner.get("learned", winner["parameters"]) <= max_parameters:
        return winner
    if not (fitting := [point for point in summary["trade_off"] if point["parameters"] <= max_parameters]):
        smallest = summary["trade_off"][0]["parameters"]
        raise BadInput(f"no trial keeps as few as {max_parameters:,.0f} parameters; the smallest keeps {smallest:,}")
    best = max(fitting, key=lambda point: metric_sign(summary["objectives"][0]) * point["value"])
    return summary["trials"][best["trial"]]
