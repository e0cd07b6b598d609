"""A study's figures as CSV."""

from collections.abc import Iterator, Sequence

from fbcc.config.keys import Flat, flatten
from fbcc.evaluation.results import to_better_or_worse
from fbcc.experiments.seed_results import SeedResults
from fbcc.storage.spreadsheets import to_csv

from .effects import main_effects
from .folders import EarlierRuns
from .report import COSTS, Report


def format_summary_csv(reports: Sequence[Report]) -> str:
    """Return each variant's figures and the main effects, unrounded, with scores as fractions."""
    header = ["variant", "metric", "n", "failed", "mean", "margin", "difference", "difference_margin", "p"]
    rows: list[list[object]] = [[*header, "verdict", "published", "detectable", "seeds_needed", "dataset"]]
    return to_csv(rows + [[*row, report.study.dataset] for report in reports for row in _list_figures(report)])


def _list_figures(report: Report) -> Iterator[list[object]]:
    for outcome in report.outcomes:
        for metric in dict.fromkeys([*report.study.metrics, *COSTS]):
            mean, margin, n = outcome.estimate(metric) or (None, None, 0)
            paired, p, _, *power = report.differences.get((outcome.variant.name, metric), [None] * 5)
            verdict = report.get_verdict(outcome, metric) if metric in report.study.metrics else None
            figures = [n, len(outcome.failed), mean, margin, *(paired or (None, None))[:2], p]
            yield [outcome.variant.name, metric, *figures, verdict, report.get_published(outcome, metric), *power]
    metric = report.study.metrics[0]
    for factor, level, reference, (paired, p, verdict, *power) in main_effects(report, metric):
        mean, margin, n = paired or (None, None, 0)
        name = f"main effect of {factor}: {reference} to {level}"
        yield [name, metric, n, None, None, None, mean, margin, p, to_better_or_worse(verdict, metric), None, *power]


def format_runs_csv(reports: Sequence[Report], earlier: Sequence[EarlierRuns] = ()) -> str:
    """Return each run's figures. The `earlier` runs, which the study no longer asks for, come last."""
    columns = [report.study for report in reports]
    metrics = list(dict.fromkeys([*(metric for study in columns for metric in study.metrics), *COSTS]))
    varied = [key for study in columns for key in study.varied]
    differing = [key for study in columns for settings in study.differing.values() for key in settings]
    factors = list(dict.fromkeys([*varied, *differing]))

    def list_runs(name: str, runs: SeedResults, settings: Flat | None, dataset: str | None) -> Iterator[list[object]]:
        values = [runs.get_values(metric) for metric in metrics]
        for seed in sorted(runs.finished.keys() | runs.failed.keys()):
            result = runs.finished.get(seed, {})
            config = settings or flatten(result["config"])
            figures = [*(by_seed.get(seed) for by_seed in values), runs.failed.get(seed)]
            version = " ".join(result.get("versions", ()))
            yield [name, seed, result.get("run_id"), *figures, *map(config.get, factors), version, dataset]

    rows: list[list[object]] = [["variant", "seed", "run_id", *metrics, "failure", *factors, "version", "dataset"]]
    for report in reports:
        for outcome in report.outcomes:
            rows += list_runs(outcome.variant.name, outcome, outcome.variant.config.flat(), report.study.dataset)
    for runs in earlier:
        rows += list_runs(runs.name, runs, None, None)
    return to_csv(rows)
