"""A report as rows of plain text, which every format then escapes in its own way."""

from typing import NamedTuple

from fbcc.evaluation.statistics import Estimate
from fbcc.training.results import is_score, shown

from .report import COSTS, Outcome, Report


class Table(NamedTuple):
    title: str
    rows: list[list[str]]
    """The header first."""


def of(report: Report) -> list[Table]:
    costs = [
        [
            outcome.variant.name,
            *(shown(found and found.mean, cost) for cost in COSTS for found in [outcome.estimate(cost)]),
        ]
        for outcome in report.outcomes
    ]
    return [
        *(_scores(report, metric) for metric in report.study.metrics),
        Table("Cost of one run", [["variant", "parameters", "images kept", "bytes kept", "seconds"], *costs]),
    ]


def _scores(report: Report, metric: str) -> Table:
    quoted = any(report.published(outcome, metric) is not None for outcome in report.outcomes)
    rows = [["variant", "n", "mean", "difference", "p", "verdict", *(["published"] if quoted else [])]]
    for outcome in report.outcomes:
        difference = report.differences.get((outcome.variant.name, metric))
        published = report.published(outcome, metric)
        rows.append(
            [
                outcome.variant.name,
                _count(outcome, metric),
                _interval(outcome.estimate(metric), metric),
                _interval(difference.estimate if difference else None, metric, sign="+"),
                "-" if difference is None or difference.p is None else f"{difference.p:.2g}",
                report.verdict(outcome, metric),
                *(["-" if published is None else f"{100 * published:.2f}"] if quoted else []),
            ]
        )
    return Table(f"{metric}, %" if is_score(metric) else metric, rows)


def _count(outcome: Outcome, metric: str) -> str:
    return f"{len(outcome.values(metric))}" + (f" ({len(outcome.failed)} failed)" if outcome.failed else "")


def _interval(found: Estimate | None, metric: str, sign: str = "") -> str:
    if found is None:
        return "-"
    return shown(found.mean, metric, sign) + ("" if found.margin is None else f" ± {shown(found.margin, metric)}")


def notes(report: Report) -> list[str]:
    """What a reader needs in order to trust the tables."""
    study = report.study
    changed = " ".join(f"{key}={value}" for key, value in study.departures.items())
    lines = [
        f"Base: {study.source}{f' with {changed}' if changed else ''}. Seeds {study.seeds[0]} to {study.seeds[-1]}.",
        f"± is a 95% t interval. Differences are from {study.variants[0].name}, paired by seed.",
        "p and the verdict are Holm-corrected over every comparison in this report; the intervals are not.",
    ]
    if study.published:
        lines.append(f"Published figures are quoted, not measured, and describe {study.source} unchanged.")
    if study.note:
        lines.append(study.note)
    for outcome in report.outcomes:
        for reason in dict.fromkeys(outcome.failed.values()):
            seeds = ", ".join(str(seed) for seed, why in outcome.failed.items() if why == reason)
            lines.append(f"{outcome.variant.name} failed on seed {seeds}: {reason.splitlines()[0]}")
        if collapsed := sum(bool(result["warnings"]) for result in outcome.finished.values()):
            lines.append(f"{outcome.variant.name} ended with collapsed clusters in {collapsed} run(s).")
    return lines
