"""Pictures of a search, for its run in MLflow."""

import warnings

import optuna
from matplotlib.figure import Figure

from fbcc.training.results import sign

from .sampler import study_of
from .spec import Search
from .trials import Trial, pareto_front

GREY, BLUE, ORANGE = "#999999", "#0072b2", "#d55e00"


def pictures(search: Search, trials: list[Trial]) -> dict[str, Figure]:
    complete = [trial for trial in trials if trial.state == "complete"]
    found = {"history": _history(search, trials, complete), "importances": _importances(search, trials)}
    return found | ({"pareto": _pareto(search, complete)} if len(search.objectives) > 1 else {})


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


def _importances(search: Search, trials: list[Trial]) -> Figure:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel="share of the variation explained", title=f"Importance for {search.objectives[0]}")
    try:
        with warnings.catch_warnings(action="ignore"):
            shares = optuna.importance.get_param_importances(study_of(trials, search), target=lambda t: t.values[0])
        axes.barh(list(shares)[::-1], list(shares.values())[::-1], color=BLUE)
    except (ValueError, RuntimeError):
        axes.text(0.5, 0.5, "Too few complete trials differ", ha="center", transform=axes.transAxes)
    return figure


def _pareto(search: Search, complete: list[Trial]) -> Figure:
    first, *others = search.objectives
    front = pareto_front(complete, search.objectives)
    figure = Figure(figsize=(5 * len(others), 4), layout="constrained")
    for axes, other in zip(figure.subplots(1, len(others), squeeze=False)[0], others, strict=True):
        for group, colour, label in ((complete, GREY, "complete"), (front, ORANGE, "Pareto front")):
            axes.scatter([t.values[other] for t in group], [t.values[first] for t in group], color=colour, label=label)
        for trial in front:
            axes.annotate(f" {trial.number}", (trial.values[other], trial.values[first]))
        axes.set(xlabel=other, ylabel=first)
        axes.legend()
    return figure
