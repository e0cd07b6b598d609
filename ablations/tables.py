"""A report as rows of plain text, which every format then escapes in its own way."""

from itertools import product

from fbcc.basics.wording import format_count
from fbcc.config import plugins
from fbcc.evaluation.results import format_metric, is_score, label_with_unit, to_better_or_worse
from fbcc.evaluation.statistics import MAX_SEEDS, Difference, Estimate
from fbcc.experiments.glossary import define_metric, describe_data, describe_seed_coverage
from fbcc.experiments.report import Table
from fbcc.experiments.seed_results import BESIDE

from . import searches
from .effects import find_varied_factors, main_effects
from .report import COSTS, Outcome, Report

REQUIRED_COLUMNS = ("variant", "n", "mean", "difference", "p", "verdict")


def build_tables(report: Report) -> list[Table]:
    return [
        *_build_grid_tables(report, report.study.metrics[0]),
        *(_build_score_table(report, metric) for metric in report.study.metrics),
        *_build_tuning_tables(report),
        _build_cost_table(report),
    ]


def _build_cost_table(report: Report) -> Table:
    rows = [["variant", "parameters", "images kept", "bytes kept", "seconds"]]
    for outcome in report.outcomes:
        estimates = {cost: outcome.estimate(cost) for cost in COSTS}
        means = [format_metric(estimate.mean if estimate else None, cost) for cost, estimate in estimates.items()]
        rows.append([outcome.variant.name, *means])
    return Table("Cost of one run", rows, f"What one run keeps and takes on {report.study.source}: means over seeds.")


def _build_tuning_tables(report: Report) -> list[Table]:
    rows = [["variant", "trials", "seconds", "winner", "objective", "untuned", "tuned"]]
    for name, search in report.searches.items():
        summary, objective = searches.summarise_search(search), search["objectives"][0]
        estimates = {candidate["trial"]: candidate["selection"] or {} for candidate in search["candidates"]}
        scores = [format_metric(estimates[trial].get("mean"), objective) for trial in (0, summary["trial"])]
        effort = [str(summary["trials"]), format_metric(summary["seconds"], "seconds")]
        rows.append([name, *effort, f"trial {summary['trial']}", objective, *scores])
    caption = (
        "Each search's trials, and its seconds of training and scoring with the selection. "
        "The scores are on its own tuning data, so they are no result."
    )
    return [Table("Tuning", rows, caption)] if report.searches else []


def _build_score_table(report: Report, metric: str) -> Table:
    rows = [_format_row(report, outcome, metric) for outcome in report.outcomes]
    columns = [name for name in rows[0] if name in REQUIRED_COLUMNS or any(row[name] != "-" for row in rows)]
    paired = f"Differences from {report.outcomes[0].variant.name} are paired by seed, and p is Holm-corrected."
    caption = f"{_write_caption(report, metric)} {paired}"
    return Table(label_with_unit(metric), [columns, *([row[name] for name in columns] for row in rows)], caption)


def _build_grid_tables(report: Report, metric: str) -> list[Table]:
    """Tabulate the main effects, and a pivot with the last factor across and all others down."""
    if not (effects := main_effects(report, metric)):
        return []
    rows = [["change", "difference", "p", "verdict", "detectable"]]
    for factor, level, reference, difference in effects:
        interval = _format_interval(difference.estimate, metric, "+")
        verdict = to_better_or_worse(difference.verdict, metric)
        detectable = format_metric(difference.detectable, metric)
        rows.append([f"{factor}: {reference} to {level}", interval, _format_p(difference), verdict, detectable])
    caption = f"Main effects: each factor's change, averaged over the others. {_write_caption(report, metric)}"

    *down, across = factors = find_varied_factors(report)
    estimates = {
        tuple(outcome.variant.levels[name] for name in factors): outcome.estimate(metric) for outcome in report.outcomes
    }
    pivot = [[", ".join(down), *(f"{across}={level}" for level in factors[across])]]
    for row in product(*(factors[name] for name in down)):
        pivot.append([", ".join(row), *(_format_interval(estimates[*row, level], metric) for level in factors[across])])
    return [
        Table(f"Main effects on {metric}", rows, caption),
        Table(f"{metric} over the grid", pivot, _write_caption(report, metric)),
    ]


def _write_caption(report: Report, metric: str) -> str:
    unit = " in %" if is_score(metric) else ""
    means = f"means of {len(report.study.seeds)} seeds, with 95% t intervals"
    return f"{metric}{unit} on {report.study.source}: {means}. {define_metric(metric)}"


def _format_p(difference: Difference) -> str:
    return "-" if difference.p is None else f"{difference.p:.2g}"


def _format_row(report: Report, outcome: Outcome, metric: str) -> dict[str, str]:
    difference = report.differences.get((outcome.variant.name, metric)) or Difference(None, None, "too few seeds")
    published, beside = report.get_published(outcome, metric), outcome.estimate_beside(metric)
    is_open = difference.verdict == "not distinguishable" and difference.detectable
    needed = difference.seeds_needed or (f"over {MAX_SEEDS:,}" if is_open else "-")
    failures = f" ({len(outcome.failed)} failed)" if outcome.failed else ""
    return {
        "variant": outcome.variant.name,
        "n": f"{len(outcome.get_values(metric))}{failures}",
        "mean": _format_interval(outcome.estimate(metric), metric),
        "difference": _format_interval(difference.estimate, metric, sign="+"),
        "p": _format_p(difference),
        "verdict": report.get_verdict(outcome, metric),
        "detectable": format_metric(difference.detectable, metric),
        "seeds to settle": str(needed),
        **{f"by {name}": format_metric(beside[name].mean if name in beside else None, metric) for name in BESIDE},
        "published": "-" if published is None else f"{100 * published:.2f}",
    }


def _format_interval(estimate: Estimate | None, metric: str, sign: str = "") -> str:
    if estimate is None:
        return "-"
    mean = format_metric(estimate.mean, metric, sign)
    return mean if estimate.margin is None else f"{mean} ± {format_metric(estimate.margin, metric)}"


def write_notes(report: Report) -> list[str]:
    """Return the notes that a reader needs in order to trust the tables."""
    study = report.study
    changed = " ".join(f"{key}={value}" for key, value in study.departures.items())
    lines = [
        f"Base: {study.source}{f' with {changed}' if changed else ''}. Seeds {study.seeds[0]} to {study.seeds[-1]}.",
        f"It runs on {describe_data(study.base)}.",
        f"± is a 95% t interval. {describe_seed_coverage(study.with_seed(study.variants[0].config, 0))}",
        f"Differences are from {study.variants[0].name}, paired by seed.",
        "p and the verdict are Holm-corrected over all variants, and over any main effects; the intervals are not.",
        "Detectable is the smallest true difference that this study would find four times in five. "
        "Seeds to settle assumes that the difference is as large as it now looks.",
    ]
    if study.base.tuned.objective:
        images = (
            "The scores are on the images that it reserved, which had no part in that choice."
            if study.base.data.only_reserved
            else "It held no image out, so these are the images that chose the base, which flatters it."
        )
        lines.append(f"A search chose the base, and used none of these seeds. {images}")
    if study.searches:
        images = "images that they never scored" if study.base.data.only_reserved else "other data than they tuned on"
        lines.append(f"The searches' winners meet here on seeds that no search used, and on {images}.")
    if report.earlier_winners:
        winners = format_count(report.earlier_winners, "earlier winner")
        lines.append(f"p is also corrected for {winners} that these images judged.")
    if study.put_back:
        lines.append("The simplest config was chosen on these seeds, so its score may be slightly too high.")
    lines += _describe_missing_predictions(report)
    if study.published:
        lines.append(f"Published figures are quoted, not measured, and describe {study.source} unchanged.")
    if study.note:
        lines.append(study.note)
    for outcome in report.outcomes:
        for reason in dict.fromkeys(outcome.failed.values()):
            seeds = ", ".join(str(seed) for seed, why in outcome.failed.items() if why == reason)
            lines.append(f"{outcome.variant.name} failed on seed {seeds}: {reason.splitlines()[0]}")
        if collapsed := sum(bool(result["warnings"]) for result in outcome.finished.values()):
            lines.append(f"{outcome.variant.name} ended with collapsed clusters in {format_count(collapsed, 'run')}.")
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
