"""A report as rows of plain text, which every format then escapes in its own way."""

from itertools import product

from fbcc.evaluation.statistics import MOST_SEEDS, Difference, Estimate
from fbcc.groups.glossary import definition, what_seeds_vary
from fbcc.groups.group import BESIDE
from fbcc.pages.report import Table
from fbcc.training.results import is_score, judged, shown, with_unit

from .effects import main_effects, varied
from .report import COSTS, Outcome, Report

ALWAYS = ("variant", "n", "mean", "difference", "p", "verdict")


def of(report: Report) -> list[Table]:
    costs = [
        [
            outcome.variant.name,
            *(shown(estimate and estimate.mean, cost) for cost in COSTS for estimate in [outcome.estimate(cost)]),
        ]
        for outcome in report.outcomes
    ]
    return [
        *_grid(report, report.study.metrics[0]),
        *(_scores(report, metric) for metric in report.study.metrics),
        Table(
            "Cost of one run",
            [["variant", "parameters", "images kept", "bytes kept", "seconds"], *costs],
            f"What one run keeps and takes on {report.study.source}: means over seeds.",
        ),
    ]


def _scores(report: Report, metric: str) -> Table:
    rows = [_cells(report, outcome, metric) for outcome in report.outcomes]
    columns = [name for name in rows[0] if name in ALWAYS or any(row[name] != "-" for row in rows)]
    paired = f"Differences from {report.outcomes[0].variant.name} are paired by seed, and p is Holm-corrected."
    caption = f"{_caption(report, metric)} {paired}"
    return Table(with_unit(metric), [columns, *([row[name] for name in columns] for row in rows)], caption)


def _grid(report: Report, metric: str) -> list[Table]:
    """The main effects, and a pivot with the last factor across and all others down."""
    if not (effects := main_effects(report, metric)):
        return []
    rows = [["change", "difference", "p", "verdict", "detectable"]]
    for factor, level, reference, difference in effects:
        figures = [_interval(difference.estimate, metric, "+"), _p(difference), judged(difference.verdict, metric)]
        rows.append([f"{factor}: {reference} to {level}", *figures, shown(difference.detectable, metric)])
    how = f"Main effects: each factor's change, averaged over the others. {_caption(report, metric)}"

    *down, across = factors = varied(report)
    cells = {
        tuple(outcome.variant.levels[name] for name in factors): outcome.estimate(metric) for outcome in report.outcomes
    }
    pivot = [[", ".join(down), *(f"{across}={level}" for level in factors[across])]]
    for row in product(*(factors[name] for name in down)):
        pivot.append([", ".join(row), *(_interval(cells[*row, level], metric) for level in factors[across])])
    return [
        Table(f"Main effects on {metric}", rows, how),
        Table(f"{metric} over the grid", pivot, _caption(report, metric)),
    ]


def _caption(report: Report, metric: str) -> str:
    unit = " in %" if is_score(metric) else ""
    means = f"means of {len(report.study.seeds)} seeds, with 95% t intervals"
    return f"{metric}{unit} on {report.study.source}: {means}. {definition(metric)}"


def _p(difference: Difference) -> str:
    return "-" if difference.p is None else f"{difference.p:.2g}"


def _cells(report: Report, outcome: Outcome, metric: str) -> dict[str, str]:
    difference = report.differences.get((outcome.variant.name, metric)) or Difference(None, None, "too few seeds")
    published, beside = report.published(outcome, metric), outcome.beside(metric)
    is_open = difference.verdict == "not distinguishable" and difference.detectable
    needed = difference.seeds_needed or (f"over {MOST_SEEDS:,}" if is_open else "-")
    return {
        "variant": outcome.variant.name,
        "n": _count(outcome, metric),
        "mean": _interval(outcome.estimate(metric), metric),
        "difference": _interval(difference.estimate, metric, sign="+"),
        "p": _p(difference),
        "verdict": report.verdict(outcome, metric),
        "detectable": shown(difference.detectable, metric),
        "seeds to settle": str(needed),
        **{f"by {name}": shown(beside[name].mean if name in beside else None, metric) for name in BESIDE},
        "published": "-" if published is None else f"{100 * published:.2f}",
    }


def _count(outcome: Outcome, metric: str) -> str:
    return f"{len(outcome.values(metric))}" + (f" ({len(outcome.failed)} failed)" if outcome.failed else "")


def _interval(estimate: Estimate | None, metric: str, sign: str = "") -> str:
    if estimate is None:
        return "-"
    mean = shown(estimate.mean, metric, sign)
    return mean if estimate.margin is None else f"{mean} ± {shown(estimate.margin, metric)}"


def notes(report: Report) -> list[str]:
    """What a reader needs in order to trust the tables."""
    study = report.study
    changed = " ".join(f"{key}={value}" for key, value in study.departures.items())
    lines = [
        f"Base: {study.source}{f' with {changed}' if changed else ''}. Seeds {study.seeds[0]} to {study.seeds[-1]}.",
        f"± is a 95% t interval. {what_seeds_vary(study.reseeded(study.variants[0].config, 0))}",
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
