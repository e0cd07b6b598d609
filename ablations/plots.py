"""The pictures in a study's HTML report."""

import textwrap
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure, SubFigure

from fbcc.evaluation.results import label_with_unit, to_display_unit
from fbcc.reports.document import PLOT_WIDTH, Plot

from . import searches
from .grid import name_cell
from .report import Outcome, Report
from .tables import link_searches

MAX_LABEL_WIDTH = 30
MIN_LOG_RATIO = 30
"""An axis is logarithmic if its largest value is this many times its smallest."""


def draw_plots(reports: Sequence[Report]) -> list[Plot]:
    """Draw the report's plots, each with a part for each data set."""
    first, plots = reports[0].study.metrics[0], []
    for key in dict.fromkeys(key for report in reports for key in _list_numeric_axes(report)):
        having = [report for report in reports if key in _list_numeric_axes(report)]
        figure = _stack(having, lambda report: 2.8, partial(_plot_curves, key=key))
        caption = f"{first} over {key}: means with 95% intervals"
        plots.append(Plot(f"curve-{key}", caption, figure, is_main=True))
    seeds = _stack(reports, lambda report: len(report.study.metrics) * (0.7 + 0.36 * len(report.outcomes)), _plot_seeds)
    plots.append(Plot("seeds", "Each seed, with the mean and its 95% interval", seeds))
    if scored := [report for report in reports if _find_protocol(report)]:
        figure = _stack(scored, lambda report: 6.6 + 0.22 * len(report.outcomes), _plot_over_tasks)
        plots.append(Plot("tasks", f"{_find_protocol(scored[0])} as tasks arrive, mean over seeds", figure))
    by_searches = {repr(link_searches(report)): report for report in reversed(reports) if report.searches}
    if tuned := [report for report in reports if any(report is own for own in by_searches.values())]:
        figure = _stack(tuned, lambda report: 5 + 0.22 * len(report.searches), _plot_tuning)
        plots.append(Plot("tuning", "Each search's best trial so far, on its own tuning data", figure))
    return plots


def _stack(
    reports: Sequence[Report], measure_height: Callable[[Report], float], draw: Callable[[SubFigure, Report], None]
) -> Figure:
    """Return a figure in which `draw` has filled a part for each report, one below another."""
    heights = list(map(measure_height, reports))
    figure = Figure(figsize=(PLOT_WIDTH, sum(heights)), layout="constrained")
    parts = figure.subfigures(len(reports), squeeze=False, height_ratios=heights)[:, 0]
    for part, report in zip(parts, reports, strict=True):
        draw(part, report)
        if report.study.dataset:
            part.suptitle(report.study.dataset, parse_math=False)
    return figure


def _list_numeric_axes(report: Report) -> list[str]:
    """List the settings to which a grid gives several values, all of them numbers."""
    values = defaultdict(list)
    for variant in report.study.variants:
        for key in variant.point:
            values[key].append(variant.config.flat().get(key))
    numeric = {key: found for key, found in values.items() if all(type(value) in (int, float) for value in found)}
    return [key for key, found in numeric.items() if len(set(found)) > 1]


def _plot_curves(figure: SubFigure, report: Report, key: str) -> None:
    """Plot a line for each set of variants that differ only in this setting."""
    metric, axes = report.study.metrics[0], figure.subplots()
    points = defaultdict(list)
    for outcome in report.outcomes:
        variant = outcome.variant
        if key in variant.point and (estimate := outcome.estimate(metric)):
            line = name_cell(variant.entry, {other: value for other, value in variant.point.items() if other != key})
            scores = (to_display_unit(value, metric) for value in (estimate.mean, estimate.margin or 0))
            points[line].append((variant.config.flat()[key], *scores))
    lines = []
    for found, colour in zip(points.values(), _pick_distinct_colours(len(points)), strict=True):
        x, mean, margin = np.array(sorted(found)).T
        lines += axes.plot(x, mean, "o-", color=colour)
        axes.fill_between(x, mean - margin, mean + margin, color=colour, alpha=0.2, linewidth=0)
    values = [value for found in points.values() for value, *_ in found]
    if values and max(values) >= MIN_LOG_RATIO * min(values) > 0:
        axes.set_xscale("log")
    elif all(isinstance(value, int) for value in values):
        axes.locator_params(axis="x", integer=True)
    axes.set(xlabel=key, ylabel=label_with_unit(metric))
    axes.grid(alpha=0.3)
    for text in axes.legend(lines, list(points)).get_texts() if any(points) else ():
        text.set_parse_math(False)


def _find_protocol(report: Report) -> str | None:
    """Return the first protocol among the study's metrics that has a matrix."""
    scores = [_get_first_result(outcome)["scores"] for outcome in report.outcomes if outcome.finished]
    protocols = [metric.rpartition("/")[0] for metric in report.study.metrics]
    return next((protocol for protocol in protocols if any(protocol in scored for scored in scores)), None)


def _pick_distinct_colours(count: int) -> list[Any]:
    return list(colormaps["tab10"](range(count)) if count <= 10 else colormaps["turbo"].resampled(count)(range(count)))


def _get_first_result(outcome: Outcome) -> dict:
    return next(iter(outcome.finished.values()))


def _plot_seeds(figure: SubFigure, report: Report) -> None:
    metrics, outcomes = report.study.metrics, report.outcomes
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


def _plot_tuning(figure: SubFigure, report: Report) -> None:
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


def _plot_over_tasks(figure: SubFigure, report: Report) -> None:
    outcomes, protocol = [outcome for outcome in report.outcomes if outcome.finished], _find_protocol(report)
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
