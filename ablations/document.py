"""A study's report as a whole, and its outcome in plain words."""

from collections.abc import Mapping

from fbcc.basics.wording import so_many
from fbcc.evaluation.results import is_score, judged, shown, sign
from fbcc.evaluation.statistics import Difference
from fbcc.experiments.glossary import background
from fbcc.experiments.report import Document

from . import plots, tables
from .effects import Effect, main_effects, varied
from .report import Report
from .winner import Explanation


def of(
    report: Report, explanation: Explanation | None = None, repeat_section: Mapping[str, dict[str, str]] = {}
) -> Document:
    study = report.study
    changes = {
        variant.name: " ".join(f"{key}={value}" for key, value in variant.changes.items()) or "nothing"
        for variant in study.variants
    }
    runs = [result for outcome in report.outcomes for result in outcome.finished.values()]
    lists = {**repeat_section, **background(study.metrics, study.command, runs)}
    lists["What each variant changes"] = changes
    outcome = explanation.sentences() if explanation else conclusions(report)
    return Document(
        study.name, study.command, outcome, tables.of(report), tables.notes(report), plots.of(report), lists
    )


def conclusions(report: Report) -> list[str]:
    """Return the outcome for the first metric, in sentences."""
    metric = report.study.metrics[0]
    estimates = {outcome.variant.name: outcome.estimate(metric) for outcome in report.outcomes}
    means = {name: estimate.mean for name, estimate in estimates.items() if estimate}
    if not means:
        return ["No run finished."]
    best = max(means, key=lambda name: sign(metric) * means[name])
    sentences = _describe_factors(report, metric) or _describe_variants(report, metric)
    sentences += _describe_identical_variants(report)
    unit = "%" if is_score(metric) else ""
    sentences.append(f"The best mean is {shown(means[best], metric)}{unit}, from {best}.")
    if failed := sum(len(outcome.failed) for outcome in report.outcomes):
        sentences.append(f"{so_many(failed, 'run')} failed; the notes say why.")
    return sentences


def _describe_factors(report: Report, metric: str) -> list[str]:
    if not (all_effects := main_effects(report, metric)):
        return []
    sentences = []
    for factor in varied(report):
        effects = [effect for effect in all_effects if effect.factor == factor]
        if significant := [effect for effect in effects if effect.difference.clear]:
            top = max(significant, key=_get_size)
            difference = _describe_difference(top.difference, metric)
            sentences.append(f"{factor} matters: {top.level} is {difference} than {top.reference}.")
        elif undecided := [effect.difference for effect in effects if not effect.difference.is_nil]:
            sentences.append(f"{factor} shows no clear effect on {metric}{_describe_power(undecided, metric)}.")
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
        if difference.clear:
            sentences.append(f"{name} is {_describe_difference(difference, metric)} than {reference}.")
        elif difference.verdict == "equal":
            sentences.append(f"{name} has exactly the {metric} of {reference}.")
        elif not difference.is_nil:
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
    size = f"{shown(abs(mean), metric)} ± {shown(margin, metric)}"
    return f"{size}{_format_unit(metric)} {judged(difference.verdict, metric)} in {metric}"


def _describe_power(differences: list[Difference], metric: str) -> str:
    if all(difference.p is None for difference in differences):
        return ", because a verdict needs two seeds"
    if not (sizes := [difference.detectable for difference in differences if difference.detectable]):
        return ""
    return f"; this study would have found one of {shown(max(sizes), metric)}{_format_unit(metric)}"
