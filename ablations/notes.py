"""The notes under a study's tables. Each is worked out from all the variants, so that it is true of every row."""

import shlex
from collections.abc import Sequence

from fbcc.roots.tune.tables import format_setting

from fbcc.basics.wording import format_count
from fbcc.config import plugins
from fbcc.evaluation.results import describe_margin, is_score
from fbcc.experiments.glossary import describe_coverage, describe_data, describe_source

from .report import Report
from .spec import Study


def write_notes(reports: Sequence[Report]) -> list[str]:
    """Return the notes that a reader needs in order to trust the tables. Those that all columns share stand once."""
    by_dataset = {report.study.dataset: _write_column_notes(report) for report in reports}
    first, *others = by_dataset.values()
    shared = [note for note in first if all(note in notes for notes in others)]
    own = [f"{dataset}: {note}" for dataset, notes in by_dataset.items() for note in notes if note not in shared]
    return shared + own


def _write_column_notes(report: Report) -> list[str]:
    study = report.study
    lines = [*_describe_settings(study), *_describe_statistics(report), *_describe_tuning(report)]
    lines += _describe_missing_predictions(report)
    if study.published:
        lines.append("Published figures are quoted, not measured, and describe the paper's own setup.")
    if study.note:
        lines.append(study.note)
    for outcome in report.outcomes:
        for reason in dict.fromkeys(outcome.failed.values()):
            seeds = ", ".join(str(seed) for seed, why in outcome.failed.items() if why == reason)
            lines.append(f"{outcome.variant.name} failed on seed {seeds}: {reason.splitlines()[0]}")
    return lines + _describe_collapses(report)


def _describe_collapses(report: Report) -> list[str]:
    by_variant = {
        outcome.variant.name: [result for result in outcome.finished.values() if result["warnings"]]
        for outcome in report.outcomes
    }
    if not (collapsed := {name: runs for name, runs in by_variant.items() if runs}):
        return []
    counts = ", ".join(f"{name} ({format_count(len(runs), 'run')})" for name, runs in collapsed.items())
    folder = next(iter(collapsed.values()))[0]["model"].removesuffix("/model")
    return [
        f"These left many of a task's clusters almost empty, so that its classes share the others: {counts}. "
        f"To look at one: fbcc inspect {shlex.quote(folder[folder.rindex('studies/') :])}"
    ]


def _describe_settings(study: Study) -> list[str]:
    variants, reference = study.variants, study.variants[0]
    shared = [
        f"{key}={value}"
        for key, value in study.departures.items()
        if all(variant.settings.get(key) == value for variant in variants)
    ]
    base = f"{study.source} with {' '.join(shared)}" if shared else study.source
    lines = [f"Base: {base}. Seeds {study.seeds[0]} to {study.seeds[-1]}."]

    names_by_data: dict[str, list[str]] = {}
    for variant in variants:
        names_by_data.setdefault(describe_data(variant.config), []).append(variant.name)
    for data, names in names_by_data.items():
        lines.append(f"It runs on {data}." if len(names_by_data) == 1 else f"On {data}: {', '.join(names)}.")

    for variant in variants[1:]:  # A reader of its name would not expect these, such as a rival's longer training.
        others = {key: value for key, value in variant.settings.items() if not key.startswith("method.")}
        unexpected = [
            f"{key}={format_setting(value)} where {reference.name} has {format_setting(reference.settings[key])}"
            for key, value in others.items()
            if value != reference.settings[key] and key not in variant.point
        ]
        if unexpected:
            lines.append(f"{variant.name} has {'; '.join(unexpected)}.")
    return lines


def _describe_statistics(report: Report) -> list[str]:
    study = report.study
    runs = [study.with_seed(variant.config, 0) for variant in study.variants]
    uncovered = [
        metric
        for metric in filter(is_score, study.metrics)
        if not all(outcome.covers_images(metric) for outcome in report.outcomes)
    ]
    lines = [
        describe_coverage(runs, uncovered),
        f"Differences are from {study.variants[0].name}, paired by seed.",
        "p and the verdict are Holm-corrected over all variants, and over any main effects; the intervals are not.",
    ]
    if any(difference.verdict == "equal within a margin" for difference in report.differences.values()):
        lines.append(f"The margin within which two scores count as equal is {describe_margin(study.margin)}.")
    if any(difference.detectable for difference in report.differences.values()):
        lines.append(
            "Detectable is the smallest true difference that this study would find four times in five. "
            "Seeds to settle assumes that the difference is as large as it now looks. "
            "Where it is very many, the study needs more scored images."
        )
    if report.columns > 1:
        lines.append("No difference crosses two data sets, and p is corrected for the comparisons on all of them.")
    elif report.chances.others:
        lines.append(f"p is also corrected for {format_count(report.chances.others, 'earlier comparison')}.")
    return lines + report.looks.describe_extensions()


def _describe_tuning(report: Report) -> list[str]:
    study = report.study
    chosen = [
        name for name, is_tuned in (("the base", study.base.tuned.objective), ("a variant", study.searches)) if is_tuned
    ]
    lines = ["No search used these seeds."] if chosen else []
    if study.builds_on and not study.put_back:
        lines.append(f"These are the winners of the searches of their names: {', '.join(study.builds_on)}.")
    own_data = describe_source(study.variants[0].config)
    if others := {describe_source(search.base) for search in study.searches.values()} - {own_data}:
        lines.append(f"The winners were tuned on {' and '.join(sorted(others))}.")
    if report.evidence:
        images = f"The verdicts rest on {report.evidence.images:,} images."
        lines.append(report.evidence.describe(" or ".join(chosen)) if chosen else images)
    if study.put_back:
        lines.append("The simplest config was chosen on these seeds, so its score may be slightly too high.")
    return lines


def _describe_missing_predictions(report: Report) -> list[str]:
    runs = [result["scores"] for outcome in report.outcomes for result in outcome.finished.values()]
    lines = []
    for metric in report.study.metrics:
        protocol, _, measure = metric.rpartition("/")
        lacking = sum(protocol in scores and measure not in scores[protocol] for scores in runs)
        if lacking and measure in plugins.get_definitions("metric"):
            lines.append(
                f"{metric} cannot be computed for {lacking} of the runs, because their predictions are missing. "
                "Earlier releases kept none. To get them, run the study under a new name."
            )
    return lines
