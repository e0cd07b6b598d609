"""Pictures of a search.

Optuna's own plots leave out the trials that did not finish and the numbers of those on the front, and they change
matplotlib's style for the whole process.
"""

from dataclasses import replace
from typing import Any

from matplotlib.figure import Figure

from fbcc.pages.report import Plot
from fbcc.training.results import sign

from .spec import Search
from .trade_off import SIZE
from .trials import Trial, pareto_front

GREY, BLUE, ORANGE = "#999999", "#0072b2", "#d55e00"


def of(search: Search, trials: list[Trial], summary: dict[str, Any]) -> list[Plot]:
    objectives = search.objectives if len(search.objectives) > 1 else [*search.objectives, SIZE]
    complete = [
        replace(trial, values=trial.values | {SIZE: summary["trials"][trial.number]["parameters"]})
        for trial in trials
        if trial.state == "complete"
    ]
    return [
        Plot("importances", "Which settings explain the trials' scores", _importances(search, summary["importance"])),
        Plot("pareto", "The Pareto front", _pareto(objectives, complete)),
        Plot("history", "Each trial in turn", _history(search, trials, complete)),
    ]


def _history(search: Search, trials: list[Trial], complete: list[Trial]) -> Figure:
    objective = search.objectives[0]
    numbers, values = [trial.number for trial in complete], [trial.values[objective] for trial in complete]
    best = [(max if sign(objective) > 0 else min)(values[:count]) for count in range(1, len(values) + 1)]
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(numbers, values, "o", color=BLUE, label="complete")
    axes.step(numbers, best, where="post", color=ORANGE, label="best so far")
    # Unfinished trials get no height: their early values are not on this scale.
    unfinished = [trial.number for trial in trials if trial.state != "complete"]
    along_bottom = axes.get_xaxis_transform()
    axes.plot(unfinished, [0.02] * len(unfinished), "x", color=GREY, transform=along_bottom, label="did not finish")
    axes.set(xlabel="trial (0 is the base preset)", ylabel=objective, title="History, one seed a trial")
    axes.locator_params(axis="x", integer=True)
    axes.legend()
    return figure


def _importances(search: Search, shares: dict[str, float]) -> Figure:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel="share of the variation explained", title=f"Importance for {search.objectives[0]}")
    axes.barh(list(shares)[::-1], list(shares.values())[::-1], color=BLUE)
    if not shares:
        axes.text(0.5, 0.5, "Too few complete trials differ", ha="center", transform=axes.transAxes)
    return figure


def _pareto(objectives: list[str], complete: list[Trial]) -> Figure:
    first, *others = objectives
    front = pareto_front(complete, objectives)
    figure = Figure(figsize=(7 * len(others), 4), layout="constrained")
    for axes, other in zip(figure.subplots(1, len(others), squeeze=False)[0], others, strict=True):
        for group, colour, label in ((complete, GREY, "complete"), (front, ORANGE, "Pareto front")):
            axes.scatter([t.values[other] for t in group], [t.values[first] for t in group], color=colour, label=label)
        for trial in front:
            axes.annotate(f" {trial.number}", (trial.values[other], trial.values[first]))
        axes.set(xlabel=other, ylabel=first)
        axes.legend()
    return figure
