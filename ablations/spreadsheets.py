"""A study's figures as CSV."""

from fbcc.config.keys import flatten
from fbcc.evaluation.results import to_better_or_worse
from fbcc.storage.spreadsheets import to_csv

from .effects import main_effects
from .report import COSTS, Report


def format_summary_csv(report: Report) -> str:
    """Return each variant's figures and the main effects, unrounded, with scores as fractions."""
    header = ["variant", "metric", "n", "failed", "mean", "margin", "difference", "difference_margin", "p"]
    rows: list[list[object]] = [[*header, "verdict", "published", "detectable", "seeds_needed"]]
    for outcome in report.outcomes:
        for metric in dict.fromkeys([*report.study.metrics, *COSTS]):
            mean, margin, n = outcome.estimate(metric) or (None, None, 0)
            paired, p, _, *power = report.differences.get((outcome.variant.name, metric), [None] * 5)
            verdict = report.get_verdict(outcome, metric) if metric in report.study.metrics else None
            figures = [n, len(outcome.failed), mean, margin, *(paired or (None, None))[:2], p]
            rows.append(
                [outcome.variant.name, metric, *figures, verdict, report.get_published(outcome, metric), *power]
            )
    metric = report.study.metrics[0]
    for factor, level, reference, (paired, p, verdict, *power) in main_effects(report, metric):
        mean, margin, n = paired or (None, None, 0)
        name = f"main effect of {factor}: {reference} to {level}"
        verdict_word = to_better_or_worse(verdict, metric)
        rows.append([name, metric, n, None, None, None, mean, margin, p, verdict_word, None, *power])
    return to_csv(rows)


def format_runs_csv(report: Report) -> str:
    metrics = list(dict.fromkeys([*report.study.metrics, *COSTS]))
    differing = [key for settings in report.study.differing.values() for key in settings]
    factors = list(dict.fromkeys([*report.study.varied, *differing]))
    settings = {variant.name: variant.config.flat() for variant in report.study.variants}
    rows: list[list[object]] = [["variant", "seed", "run_id", *metrics, "failure", *factors, "version"]]
    current = [(outcome.variant.name, outcome) for outcome in report.outcomes]
    for name, runs in [*current, *((earlier.name, earlier) for earlier in report.earlier)]:
        values = [runs.get_values(metric) for metric in metrics]
        for seed in sorted(runs.finished.keys() | runs.failed.keys()):
            result = runs.finished.get(seed, {})
            config = settings.get(name) or flatten(result["config"])
            figures = [*(by_seed.get(seed) for by_seed in values), runs.failed.get(seed)]
            version = " ".join(result.get("versions", ()))
            rows.append([name, seed, result.get("run_id"), *figures, *map(config.get, factors), version])
    return to_csv(rows)
