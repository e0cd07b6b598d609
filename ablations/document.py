"""A study's report as a whole, and its outcome in plain words."""

from collections.abc import Mapping, Sequence

from fbcc.basics.wording import format_count
from fbcc.evaluation.results import describe_margin, format_metric, is_score, to_better_or_worse
from fbcc.evaluation.verdicts import Difference
from fbcc.experiments.glossary import make_background_sections
from fbcc.reports.document import Document

from . import notes, plots, tables
from .effects import Effect, find_varied_factors, main_effects
from .overview import build_overviews
from .report import Outcome, Report
from .winner import Explanation

MAX_NAMED_VARIANTS = 6
"""The most variants that the outcome compares in a study of several data sets. With more, it names only the best."""


def build_document(
    reports: Sequence[Report], explanation: Explanation | None = None, repeat_section: Mapping[str, dict[str, str]] = {}
) -> Document:
    first = reports[0].study
    runs = [result for report in reports for outcome in report.outcomes for result in outcome.finished.values()]
    metrics = dict.fromkeys(metric for report in reports for metric in report.study.metrics)
    lists = {**repeat_section, **make_background_sections(metrics, first.command, runs)}
    if first.dataset:
        outcome = [f"{report.study.dataset}: {' '.join(write_conclusions(report))}" for report in reports]
    else:
        outcome = explanation.write_sentences() if explanation else write_conclusions(reports[0])
    overviews = build_overviews(reports) if first.has_overview else []
    details = [table for report in reports for table in tables.build_tables(report)]
    figures = plots.draw_plots(reports)
    return Document(first.name, first.command, outcome, overviews + details, notes.write_notes(reports), figures, lists)


def write_conclusions(report: Report) -> list[str]:
    """Return the outcome for the first metric, in sentences."""
    metric = report.study.metrics[0]
    if not (found := report.find_best()):
        return ["No run finished."]
    sentences = _describe_factors(report, metric)
    if not (report.study.has_overview and len(report.outcomes) > MAX_NAMED_VARIANTS):
        sentences = (sentences or _describe_variants(report, metric)) + _describe_identical_variants(report)
    sentences += _describe_best(*found, report)
    if failed := sum(len(outcome.failed) for outcome in report.outcomes):
        sentences.append(f"{format_count(failed, 'run')} failed; the notes say why.")
    return sentences


def _describe_best(best: Outcome, tied: list[Outcome], report: Report) -> list[str]:
    metric = report.study.metrics[0]
    estimate = best.estimate(metric)
    assert estimate
    unit = "%" if is_score(metric) else ""
    sentences = [f"The best mean is {format_metric(estimate.mean, metric)}{unit}, from {best.variant.name}."]
    if tied:
        sentences.append(f"These cannot be told from it: {', '.join(outcome.variant.name for outcome in tied)}.")
    elif sum(bool(outcome.get_values(metric)) for outcome in report.outcomes) > 1:
        sentences.append("It is clearly ahead of every other variant that has a score.")
    return sentences


def _describe_factors(report: Report, metric: str) -> list[str]:
    if not (all_effects := main_effects(report, metric)):
        return []
    sentences = []
    for factor in find_varied_factors(report):
        effects = [effect for effect in all_effects if effect.factor == factor]
        if significant := [effect for effect in effects if effect.difference.is_significant]:
            top = max(significant, key=_get_size)
            difference = _describe_difference(top.difference, metric)
            sentences.append(f"{factor} matters: {top.level} is {difference} than {top.reference}.")
        elif undecided := [effect.difference for effect in effects if effect.difference.is_open]:
            sentences.append(f"{factor} shows no clear effect on {metric}{_describe_power(undecided, metric)}.")
        elif not all(effect.difference.is_zero for effect in effects):
            sentences.append(f"{factor} changes {metric} by less than {describe_margin(report.study.margin)}.")
        else:
            sentences.append(f"{factor} makes no difference at all to {metric}.")
    return sentences


def _get_size(effect: Effect) -> float:
    return abs(effect.difference.estimate.mean) if effect.difference.estimate else 0


def _describe_identical_variants(report: Report) -> list[str]:
    sentences = []
    for index, outcome in enumerate(report.outcomes):
        if earlier := next(filter(outcome.is_identical_to, report.outcomes[:index]), None):
            sentences.append(f"{outcome.variant.name} is the same computation as {earlier.variant.name}.")
    return sentences


def _describe_variants(report: Report, metric: str) -> list[str]:
    reference = report.outcomes[0].variant.name
    sentences, unclear = [], {}
    for (name, measured), difference in report.differences.items():
        if measured != metric or not difference.estimate:
            continue
        if difference.is_significant:
            sentences.append(f"{name} is {_describe_difference(difference, metric)} than {reference}.")
        elif difference.verdict == "equal":
            sentences.append(f"{name} has exactly the {metric} of {reference}.")
        elif difference.verdict == "equal within a margin":
            sentences.append(f"{name} equals {reference} in {metric} within {describe_margin(report.study.margin)}.")
        elif difference.is_open:
            unclear[name] = difference
    if unclear:
        names = ", ".join(unclear) if len(unclear) < len(report.outcomes) - 1 else "any variant"
        power = _describe_power(list(unclear.values()), metric)
        sentences.append(f"There is no clear difference in {metric} between {reference} and {names}{power}.")
    return sentences


def _format_unit(metric: str) -> str:
    return " points" if is_score(metric) else ""


def _describe_difference(difference: Difference, metric: str) -> str:
    assert difference.estimate
    mean, margin, _ = difference.estimate
    size = f"{format_metric(abs(mean), metric)} ± {format_metric(margin, metric)}"
    return f"{size}{_format_unit(metric)} {to_better_or_worse(difference.verdict, metric)} in {metric}"


def _describe_power(differences: list[Difference], metric: str) -> str:
    if all(difference.p is None for difference in differences):
        return ", because a verdict needs two seeds"
    sizes = [difference.detectable for difference in differences if difference.detectable]
    if len(sizes) < len(differences):
        return ""
    return f"; this study would have found one of {format_metric(max(sizes), metric)}{_format_unit(metric)}"
