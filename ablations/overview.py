"""The table that a paper has: a row for each variant, and accuracy and forgetting under each data set."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import rankdata

from fbcc.basics.wording import format_count
from fbcc.evaluation.results import metric_sign
from fbcc.experiments.glossary import define_metric
from fbcc.reports.document import Table

from .datasets import merge_tables
from .report import Report, name_forgetting
from .tables import format_interval, link_searches, name_data

MARKS = {"best": "*", "tied": "†"}


def build_overviews(reports: Sequence[Report]) -> list[Table]:
    columns = [report.study for report in reports]
    everyone = list(dict.fromkeys(variant.name for study in columns for variant in study.variants))
    tables = merge_tables(columns) or {"Variants by data sets": everyone}
    return [_build_overview(reports, title, names) for title, names in tables.items()]


def _build_overview(reports: Sequence[Report], title: str, names: list[str]) -> Table:
    shown = [(report, metric) for report in reports for metric in _choose_metrics(report)]
    standings = {id(report): report.list_standings(names) for report in reports}
    ranks = _average_ranks(reports, names) if len(reports) > 1 else {}

    def format_measured(report: Report, metric: str, name: str) -> str:
        outcome = report.find_outcome(name)
        standing = standings[id(report)].get(name, "") if metric == report.study.metrics[0] else ""
        if not (outcome and outcome.finished):
            return "failed" if outcome else "-"
        return format_interval(outcome.estimate(metric), metric) + MARKS.get(standing, "")

    def format_quoted(report: Report, metric: str, name: str) -> str:
        figure = report.study.published.get(name, {}).get(metric)
        return "-" if figure is None else f"{100 * figure:.2f}"

    rows = [["variant", *(metric.rpartition("/")[2] for _, metric in shown), "rank"]]
    for name in names:
        measured = [name, *(format_measured(*column, name) for column in shown), ranks.get(name, "-")]
        quoted = [f"{name}, quoted", *(format_quoted(*column, name) for column in shown), "-"]
        rows += [row for row in (measured, quoted) if set(row[1:]) != {"-"}]
    groups = ["", *(report.study.dataset or "" for report, _ in shown), ""]
    if not ranks:
        rows, groups = [row[:-1] for row in rows], groups[:-1]
    first_links, *other_links = map(link_searches, reports)
    links = first_links if all(other == first_links for other in other_links) else {}  # A row has room for one.
    return Table(title, rows, _write_caption(reports, title, is_ranked=bool(ranks)), groups, links)


def _choose_metrics(report: Report) -> list[str]:
    first = report.study.metrics[0]
    has_forgetting = any(outcome.get_values(name_forgetting(first)) for outcome in report.outcomes)
    return list(dict.fromkeys([first, name_forgetting(first)])) if has_forgetting else [first]


def _average_ranks(reports: Sequence[Report], names: list[str]) -> dict[str, str]:
    """Return the mean rank of each variant that has a score on every data set, among those. Ties share their ranks."""
    losses: dict[str, list[float]] = {name: [] for name in names}
    for report in reports:
        metric = report.study.metrics[0]
        for outcome in report.outcomes:
            if outcome.variant.name in losses and (estimate := outcome.estimate(metric)):
                losses[outcome.variant.name].append(-metric_sign(metric) * estimate.mean)
    complete = {name: values for name, values in losses.items() if len(values) == len(reports)}
    if not complete:
        return {}
    ranks = rankdata(np.round(list(complete.values()), 9), axis=0).mean(axis=1)
    return {name: f"{rank:.1f}" for name, rank in zip(complete, ranks, strict=True)}


def _write_caption(reports: Sequence[Report], title: str, *, is_ranked: bool) -> str:
    metrics = list(dict.fromkeys(report.study.metrics[0] for report in reports))
    seeds = " or ".join(dict.fromkeys(format_count(len(report.study.seeds), "seed") for report in reports))
    sentences = [
        f"{title}. {' or '.join(metrics)} on {'; '.join(map(name_data, reports))}.",
        f"Means of {seeds} with 95% t intervals; scores are in %.",
        *map(define_metric, metrics),
        f"{MARKS['best']} marks a column's best mean, and {MARKS['tied']} whatever cannot be told from it.",
    ]
    if is_ranked:
        sentences.append("The rank is the mean over the data sets.")
    if any(report.study.published for report in reports):
        sentences.append("Quoted rows are the paper's figures, from its own networks and schedule.")
    return " ".join(sentences)
