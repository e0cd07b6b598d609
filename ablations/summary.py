"""A study's figures as `fbcc ablate --json` prints them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .report import COSTS, Outcome, Report
from .searches import summarise_search


def summarise(
    reports: Sequence[Report], folder: Path, run_id: str | None, summary_ids: Mapping[str, str | None]
) -> dict[str, Any]:
    """Return the result. On several data sets it has no `best` or `evidence`, and `variants` has the full names."""
    first = reports[0]
    by_dataset = {report.study.dataset: _summarise_variants(report, summary_ids) for report in reports}
    full_names = [outcome.variant.full_name for report in reports for outcome in report.outcomes]
    variants = [variant for column in by_dataset.values() for variant in column]
    best, evidence = (first.find_best(), first.evidence) if len(reports) == 1 else (None, None)
    summary = {
        "name": first.study.name,
        "run_id": run_id,
        "variants": [variant | {"name": name} for variant, name in zip(variants, full_names, strict=True)],
        "best": best and {"name": best[0].variant.name, "tied": [outcome.variant.name for outcome in best[1]]},
        "evidence": evidence and evidence._asdict(),
        "report": str(folder / "report.html"),
    }
    return summary | ({"datasets": by_dataset} if first.study.dataset else {})


def _summarise_variants(report: Report, summary_ids: Mapping[str, str | None]) -> list[dict[str, Any]]:
    differing, standings = report.study.differing, report.list_standings()
    variants = []
    for outcome in report.outcomes:
        variant = outcome.variant
        entry = {
            "name": variant.name,
            "dataset": report.study.dataset,
            "standing": standings.get(variant.name),
            "run_ids": [result["run_id"] for result in outcome.finished.values()],
            "summary_run_id": summary_ids.get(variant.full_name),
            "failed": outcome.failed,
            "settings": differing[variant.name],
            "search": summarise_search(report.searches[variant.entry]) if variant.search else None,
            "metrics": {name: _summarise_metric(report, outcome, name) for name in [*report.study.metrics, *COSTS]},
        }
        variants.append(entry)
    return variants


def _summarise_metric(report: Report, outcome: Outcome, metric: str) -> dict[str, Any]:
    mean, margin, n = outcome.estimate(metric) or (None, None, 0)
    entry: dict[str, Any] = {"mean": mean, "margin": margin, "n": n}
    if difference := report.differences.get((outcome.variant.name, metric)):
        entry["difference"] = difference.estimate and difference.estimate._asdict()
        entry |= {"p": difference.p, "verdict": report.get_verdict(outcome, metric)}
        entry |= {"detectable": difference.detectable, "seeds_needed": difference.seeds_needed}
    if beside := outcome.estimate_beside(metric):
        entry["beside"] = {name: estimate._asdict() for name, estimate in beside.items()}
    return entry
