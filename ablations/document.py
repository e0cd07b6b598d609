"""A study's report as a whole, and its outcome in plain words."""

from fbcc.evaluation.statistics import Difference
from fbcc.groups.glossary import background
from fbcc.pages.report import Document
from fbcc.training.results import is_score, judged, shown, sign

from . import plots, tables
from .effects import main_effects, varied
from .report import Report


def of(report: Report) -> Document:
    study = report.study
    changes = {
        variant.name: " ".join(f"{key}={value}" for key, value in variant.changes.items()) or "nothing"
        for variant in study.variants
    }
    runs = [result for each in report.outcomes for result in each.finished.values()]
    lists = background(study.metrics, study.command, runs) | {"What each variant changes": changes}
    return Document(
        study.name, study.command, outcome(report), tables.of(report), tables.notes(report), plots.of(report), lists
    )


def outcome(report: Report) -> list[str]:
    """It speaks of the first metric."""
    metric = report.study.metrics[0]
    means = {each.variant.name: found.mean for each in report.outcomes if (found := each.estimate(metric))}
    if not means:
        return ["No run finished."]
    best = max(means, key=lambda name: sign(metric) * means[name])
    sentences = _by_factor(report, metric) or _by_variant(report, metric)
    sentences.append(f"The best mean is {shown(means[best], metric)}{'%' * is_score(metric)}, from {best}.")
    if failed := sum(len(each.failed) for each in report.outcomes):
        sentences.append(f"{failed} run(s) failed; the notes say why.")
    return sentences


def _by_factor(report: Report, metric: str) -> list[str]:
    effects, sentences = main_effects(report, metric), []
    for factor in varied(report) if effects else ():
        own = [effect for effect in effects if effect.factor == factor]
        if clear := [effect for effect in own if effect.difference.clear]:
            top = max(
                clear, key=lambda effect: abs(effect.difference.estimate.mean if effect.difference.estimate else 0)
            )
            sentences.append(f"{factor} matters: {top.level} is {_by(top.difference, metric)} than {top.reference}.")
        else:
            sentences.append(
                f"{factor} shows no clear effect on {metric}{_power([e.difference for e in own], metric)}."
            )
    return sentences


def _by_variant(report: Report, metric: str) -> list[str]:
    reference = report.outcomes[0].variant.name
    found = {name: each for (name, its), each in report.differences.items() if its == metric and each.estimate}
    unclear = {name: each for name, each in found.items() if not each.clear}
    sentences = [
        f"{name} is {_by(each, metric)} than {reference}." for name, each in found.items() if name not in unclear
    ]
    if unclear:
        names = ", ".join(unclear) if sentences else "any variant"
        power = _power(list(unclear.values()), metric)
        sentences.append(f"There is no clear difference in {metric} between {reference} and {names}{power}.")
    return sentences


def _by(difference: Difference, metric: str) -> str:
    assert difference.estimate
    size = f"{shown(abs(difference.estimate.mean), metric)} ± {shown(difference.estimate.margin, metric)}"
    return f"{size}{' points' * is_score(metric)} {judged(difference.verdict, metric)} in {metric}"


def _power(differences: list[Difference], metric: str) -> str:
    if all(each.p is None for each in differences):
        return ", because a verdict needs two seeds"
    if not (sizes := [each.detectable for each in differences if each.detectable]):
        return ""
    return f"; this study would have found one of {shown(max(sizes), metric)}{' points' * is_score(metric)}"
