"""Pictures of a search.

Optuna's own plots leave out the trials that did not finish and the numbers of those on the front, and they change
matplotlib's style for the whole process.
"""

from dataclasses import replace
from itertools import accumulate
from typing import Any

from matplotlib.figure import Figure

from fbcc.evaluation.results import label_with_unit, metric_sign, to_display_unit
from fbcc.reports.document import PLOT_WIDTH, Plot

from .spec import Search
from .trade_off import SIZE_METRIC
from .trials import Trial, find_pareto_front

GREY, BLUE, ORANGE = "#999999", "#0072b2", "#d55e00"
HEIGHT = 3.4


def draw_plots(search: Search, trials: list[Trial], summary: dict[str, Any]) -> list[Plot]:
    objectives = search.objectives if len(search.objectives) > 1 else [*search.objectives, SIZE_METRIC]
    complete = [
        replace(trial, values=trial.values | {SIZE_METRIC: summary["trials"][trial.number]["learned"]})
        for trial in search.list_contenders(trials)
        if trial.state == "complete"
    ]
    plots = [Plot("pareto", "The Pareto front", _plot_pareto_front(objectives, complete))]
    if explained := {key: share * summary["explained"] for key, share in summary["importance"].items()}:
        plots.insert(0, Plot("importances", f"Which settings explain {objectives[0]}", _plot_importances(explained)))
    return plots + draw_history(search, trials)


def draw_history(search: Search, trials: list[Trial]) -> list[Plot]:
    """Draw the best score so far, once a trial has a score."""
    ended = [trial for trial in search.list_contenders(trials) if trial.state != "running"]
    if not (complete := [trial for trial in ended if trial.state == "complete"]):
        return []
    return [Plot("history", "Each trial in turn, on one seed", _plot_history(search.objectives[0], ended, complete))]


def _to_display_values(trials: list[Trial], metric: str) -> list[float]:
    return [to_display_unit(trial.values[metric], metric) for trial in trials]


def _plot_history(objective: str, trials: list[Trial], complete: list[Trial]) -> Figure:
    numbers, values = [trial.number for trial in complete], _to_display_values(complete, objective)
    best = list(accumulate(values, max if metric_sign(objective) > 0 else min))
    figure = Figure(figsize=(PLOT_WIDTH, HEIGHT), layout="constrained")
    axes = figure.subplots()
    axes.plot(numbers, values, "o", color=BLUE, label="complete")
    axes.step(numbers, best, where="post", color=ORANGE, label="best so far")
    # Unfinished trials get no height: their early values are not on this scale.
    if unfinished := [trial.number for trial in trials if trial.state != "complete"]:
        along_bottom = axes.get_xaxis_transform()
        axes.plot(unfinished, [0.02] * len(unfinished), "x", color=GREY, transform=along_bottom, label="did not finish")
    axes.set(xlabel="trial (0 is the base preset)", ylabel=label_with_unit(objective))
    axes.locator_params(axis="x", integer=True)
    figure.legend(loc="outside upper center", ncols=3)
    return figure


def _plot_importances(shares: dict[str, float]) -> Figure:
    figure = Figure(figsize=(PLOT_WIDTH, 0.8 + 0.35 * len(shares)), layout="constrained")
    axes = figure.subplots()
    axes.barh(list(shares), [100 * share for share in shares.values()], color=BLUE)
    axes.set(xlabel="share of the variance between the trials' scores, %", xlim=(0, 100))
    axes.invert_yaxis()
    return figure


def _plot_pareto_front(objectives: list[str], complete: list[Trial]) -> Figure:
    first, *others = objectives
    front = find_pareto_front(complete, objectives)
    figure = Figure(figsize=(PLOT_WIDTH, HEIGHT * len(others)), layout="constrained")
    for axes, other in zip(figure.subplots(len(others), squeeze=False)[:, 0], others, strict=True):
        for subset, colour, label in ((complete, GREY, "complete"), (front, ORANGE, "Pareto front")):
            x, y = _to_display_values(subset, other), _to_display_values(subset, first)
            axes.scatter(x, y, color=colour, label=label)
        points = zip(_to_display_values(front, other), _to_display_values(front, first), strict=True)
        for trial, point in zip(front, points, strict=True):
            axes.annotate(f" {trial.number}", point)
        axes.set(xlabel=label_with_unit(other), ylabel=label_with_unit(first))
        axes.locator_params(axis="x", nbins=5)
        axes.legend()
    return figure
