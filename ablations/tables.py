"""A report as rows of plain text, which every format then escapes in its own way."""

from itertools import product
from urllib.parse import quote

from fbcc.roots.tune.tables import format_setting, format_settings

from fbcc.basics.wording import format_count
from fbcc.evaluation.results import format_metric, is_score, label_with_unit, to_better_or_worse
from fbcc.evaluation.statistics import Estimate
from fbcc.evaluation.verdicts import MAX_SEEDS, Difference
from fbcc.experiments.glossary import define_metric, describe_data, describe_source
from fbcc.experiments.seed_results import BESIDE
from fbcc.reports.document import Table
from fbcc.runs.run import Result

from . import searches
from .effects import find_varied_factors, main_effects
from .report import COSTS, Outcome, Report

REQUIRED_COLUMNS = ("variant", "n", "mean", "difference", "p", "verdict")


def build_tables(report: Report) -> list[Table]:
    tables = [
        *_build_grid_tables(report, report.study.metrics[0]),
        *(_build_score_table(report, metric) for metric in report.study.metrics),
        *_build_tuning_tables(report),
        _build_cost_table(report),
        *_build_settings_tables(report),
    ]
    dataset = report.study.dataset
    return [table._replace(title=f"{dataset}: {table.title}") if dataset else table for table in tables]


def link_searches(report: Report) -> dict[str, str]:
    """Return the address of each tuned variant's search, from the study's folder."""
    tuned = [(variant.name, variant.search) for variant in report.study.variants if variant.search]
    return {name: f"../../searches/{quote(search.name)}/report.html" for name, search in tuned}


def _build_cost_table(report: Report) -> Table:
    rows = [["variant", "parameters", "of them learned", "images kept", "bytes kept", "seconds"]]
    for outcome in report.outcomes:
        estimates = {cost: outcome.estimate(cost) for cost in COSTS}
        means = [format_metric(estimate.mean if estimate else None, cost) for cost, estimate in estimates.items()]
        rows.append([outcome.variant.name, *means])
    if all(row[2] in (row[1], "-") for row in rows[1:]):  # No variant has a frozen backbone.
        rows = [row[:2] + row[3:] for row in rows]
    return Table("Cost of one run", rows, f"What one run keeps and takes on {name_data(report)}: means over seeds.")


def _build_settings_tables(report: Report) -> list[Table]:
    """Tabulate every resolved setting in which any two variants differ. One that a method lacks has a dash."""
    firsts: dict[str, str] = {}  # The other points of a variant's own grid differ only as their names say.
    for variant in report.study.variants:
        firsts.setdefault(repr(variant.levels), variant.name)
    differing = {name: settings for name, settings in report.study.differing.items() if name in firsts.values()}
    keys = dict.fromkeys(key for settings in differing.values() for key in settings)
    rows = [[key, *(format_setting(settings.get(key, "-")) for settings in differing.values())] for key in keys]
    rows.sort(key=lambda row: "-" in row)  # Those that every variant has come first.
    caption = (
        f"Every setting in which any two variants differ, on {name_data(report)}. "
        "A dash marks one that the variant's method lacks."
    )
    return [Table("Settings that differ", [["setting", *differing], *rows], caption)] if keys else []


def _build_tuning_tables(report: Report) -> list[Table]:
    rows = [["variant", "trials", "seconds", "winner", "objective", "untuned", "tuned", "settings"]]
    for name, search in report.searches.items():
        summary, objective = searches.summarise_search(search), search["objectives"][0]
        estimates = {candidate["trial"]: candidate["selection"] or {} for candidate in search["candidates"]}
        scores = [format_metric(estimates[trial].get("mean"), objective) for trial in (0, summary["trial"])]
        effort = [str(summary["trials"]), format_metric(summary["seconds"], "seconds")]
        rows.append([name, *effort, f"trial {summary['trial']}", objective, *scores, _format_winner(search)])
    caption = (
        "Each search's trials, and its seconds of training and scoring with the selection. "
        "The scores are on its own tuning data, so they are no result."
    )
    by_variant = link_searches(report)
    links = {variant.entry: by_variant[variant.name] for variant in report.study.variants if variant.search}
    return [Table("Tuning", rows, caption, links=links)] if report.searches else []


def _format_winner(search: Result) -> str:
    winner = search["trials"][search["best"]["trial"]]
    return ", ".join(format_settings(winner["shown"])).replace("method.", "") if winner["number"] else "as the base"


def _build_score_table(report: Report, metric: str) -> Table:
    rows = [_format_row(report, outcome, metric) for outcome in report.outcomes]
    columns = [name for name in rows[0] if name in REQUIRED_COLUMNS or any(row[name] != "-" for row in rows)]
    paired = f"Differences from {report.outcomes[0].variant.name} are paired by seed, and p is Holm-corrected."
    caption = f"{_write_caption(report, metric)} {paired}"
    cells = [columns, *([row[name] for name in columns] for row in rows)]
    return Table(label_with_unit(metric), cells, caption, links=link_searches(report))


def _build_grid_tables(report: Report, metric: str) -> list[Table]:
    """Tabulate the main effects, and a pivot with the last factor across and all others down."""
    if not (effects := main_effects(report, metric)):
        return []
    rows = [["change", "difference", "p", "verdict", "detectable"]]
    for factor, level, reference, difference in effects:
        interval = format_interval(difference.estimate, metric, "+")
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
        pivot.append([", ".join(row), *(format_interval(estimates[*row, level], metric) for level in factors[across])])
    return [
        Table(f"Main effects on {metric}", rows, caption),
        Table(f"{metric} over the grid", pivot, _write_caption(report, metric)),
    ]


def _write_caption(report: Report, metric: str) -> str:
    unit = " in %" if is_score(metric) else ""
    seeds = sorted({len(values) for outcome in report.outcomes if (values := outcome.get_values(metric))})
    counts = [*map(str, seeds[:-1]), format_count(max(seeds, default=0), "seed")]
    means = f"means of {' or '.join(counts)}, with 95% t intervals"
    return f"{metric}{unit} on {name_data(report)}: {means}. {define_metric(metric)}"


def name_data(report: Report) -> str:
    """Name what all the rows were measured on."""
    study = report.study
    reference = study.variants[0].config
    is_cut_alike = not any(key.startswith("data.") for settings in study.differing.values() for key in settings)
    data = describe_data(reference) if is_cut_alike else f"{describe_source(reference)}, cut as each variant says"
    return f"{study.dataset} ({data})" if study.has_own_base else data


def _format_p(difference: Difference) -> str:
    return "-" if difference.p is None else f"{difference.p:.2g}"


def _format_row(report: Report, outcome: Outcome, metric: str) -> dict[str, str]:
    difference = report.differences.get((outcome.variant.name, metric)) or Difference(None, None, "too few seeds")
    published, beside = report.get_published(outcome, metric), outcome.estimate_beside(metric)
    is_open = difference.verdict == "not distinguishable" and difference.detectable
    needed = difference.seeds_needed or (f"over {MAX_SEEDS:,}" if is_open else "-")
    search = report.searches.get(outcome.variant.entry)
    failures = f" ({len(outcome.failed)} failed)" if outcome.failed else ""
    return {
        "variant": outcome.variant.name,
        "n": f"{len(outcome.get_values(metric))}{failures}",
        "mean": format_interval(outcome.estimate(metric), metric),
        "difference": format_interval(difference.estimate, metric, sign="+"),
        "p": _format_p(difference),
        "verdict": report.get_verdict(outcome, metric),
        "detectable": format_metric(difference.detectable, metric),
        "seeds to settle": str(needed),
        **{f"by {name}": format_metric(beside[name].mean if name in beside else None, metric) for name in BESIDE},
        "published": "-" if published is None else f"{100 * published:.2f}",
        "tuned to": _format_winner(search) if search and metric == report.study.metrics[0] else "-",
    }


def format_interval(estimate: Estimate | None, metric: str, sign: str = "") -> str:
    if estimate is None:
        return "-"
    mean = format_metric(estimate.mean, metric, sign)
    return mean if estimate.margin is None else f"{mean} ± {format_metric(estimate.margin, metric)}"
