"""The pictures in a study's HTML report."""

import textwrap
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from fbcc.evaluation.results import label_with_unit, to_display_unit
from fbcc.experiments.report import PLOT_WIDTH, Plot

from . import searches
from .report import Outcome, Report

MAX_LABEL_WIDTH = 30


def draw_plots(report: Report) -> list[Plot]:
    protocols = [metric.rpartition("/")[0] for metric in report.study.metrics]
    finished = [outcome for outcome in report.outcomes if outcome.finished]
    scored = [name for name in protocols if any(name in _get_first_result(outcome)["scores"] for outcome in finished)]
    plots = [Plot("seeds", "Each seed, with the mean and its 95% interval", _plot_seeds(report))]
    if scored:
        caption = f"{scored[0]} as tasks arrive, mean over seeds"
        plots.append(Plot("tasks", caption, _plot_over_tasks(finished, scored[0])))
    if report.searches:
        plots.append(Plot("tuning", "Each search's best trial so far, on its own tuning data", _plot_tuning(report)))
    return plots


def _pick_distinct_colours(count: int) -> list[Any]:
    return list(colormaps["tab10"](range(count)) if count <= 10 else colormaps["turbo"].resampled(count)(range(count)))


def _get_first_result(outcome: Outcome) -> dict:
    return next(iter(outcome.finished.values()))


def _plot_seeds(report: Report) -> Figure:
    metrics, outcomes = report.study.metrics, report.outcomes
    figure = Figure(figsize=(PLOT_WIDTH, len(metrics) * (0.7 + 0.36 * len(outcomes))), layout="constrained")
    panels = figure.subplots(len(metrics), squeeze=False)[:, 0]
    names = [textwrap.fill(outcome.variant.name, MAX_LABEL_WIDTH) for outcome in outcomes]
    for axes, metric in zip(panels, metrics, strict=True):
        scale = to_display_unit(1, metric)
        for row, outcome in enumerate(outcomes):
            if estimate := outcome.estimate(metric):
                values = scale * np.array(list(outcome.get_values(metric).values()))
                axes.plot(values, [row + 0.2] * len(values), ".", color="#888888")
                axes.errorbar(scale * estimate.mean, row, xerr=scale * (estimate.margin or 0), fmt="o", color="#0072b2")
        axes.set_xlabel(label_with_unit(metric))
        axes.grid(axis="x", alpha=0.3)
        axes.set_yticks(range(len(outcomes)), names, parse_math=False)
        axes.set_ylim(len(outcomes) - 0.4, -0.5)
    return figure


def _plot_tuning(report: Report) -> Figure:
    figure = Figure(figsize=(PLOT_WIDTH, 5 + 0.22 * len(report.searches)), layout="constrained")
    by_trials, by_seconds = figure.subplots(2, sharey=True)
    lines, objectives = [], set()
    for search, colour in zip(report.searches.values(), _pick_distinct_colours(len(report.searches)), strict=True):
        objective = search["objectives"][0]
        objectives.add(label_with_unit(objective))
        trials, seconds, best = zip(*searches.trace_best_score(search), strict=True)
        scores = to_display_unit(1, objective) * np.array(best)
        lines += by_trials.step(trials, scores, ".-", where="post", color=colour)
        by_seconds.step(seconds, scores, ".-", where="post", color=colour)
    for axes, label in ((by_trials, "trials"), (by_seconds, "seconds of training and scoring")):
        axes.set(xlabel=label, ylabel="; ".join(sorted(objectives)))
        axes.grid(alpha=0.3)
    by_trials.locator_params(axis="x", integer=True)
    for text in figure.legend(lines, list(report.searches), loc="outside lower center", ncols=2).get_texts():
        text.set_parse_math(False)
    return figure


def _plot_over_tasks(outcomes: list[Outcome], protocol: str) -> Figure:
    figure = Figure(figsize=(PLOT_WIDTH, 6.6 + 0.22 * len(outcomes)), layout="constrained")
    average, first, newest = figure.subplots(3, sharex=True)
    lines, names = [], []
    for outcome, colour, marker in zip(outcomes, _pick_distinct_colours(len(outcomes)), cycle("os^D")):
        if protocol not in _get_first_result(outcome)["scores"]:
            continue
        runs = list(outcome.finished.values())
        scores = [run["scores"][protocol] for run in runs]
        matrices = [[*score["matrix"][:-1], score["by_task"]] for score in scores]
        rows = [100 * np.mean(by_seed, axis=0) for by_seed in zip(*matrices, strict=True)]
        tasks = [len(row) for row in rows]
        lines += average.plot(tasks, [row.mean() for row in rows], marker=marker, color=colour)
        names.append(outcome.variant.name)
        first.plot(tasks, [row[0] for row in rows], marker=marker, color=colour)
        for network, style in (("teacher", f"{marker}-"), ("student", "x--")):
            if network in runs[0]["newest_task"]:
                newest.plot(tasks, 100 * np.mean([run["newest_task"][network] for run in runs], 0), style, color=colour)
    titles = ("mean over tasks so far", "task 1", "newest task: teacher, student (dashed)")
    for axes, title in zip((average, first, newest), titles, strict=True):
        axes.set_title(title, fontsize=10)
        axes.set_ylabel("%")
        axes.locator_params(axis="x", integer=True)
        axes.grid(alpha=0.3)
    newest.set_xlabel("after task")
    for text in figure.legend(lines, names, loc="outside lower center").get_texts():
        text.set_parse_math(False)
    return figure
