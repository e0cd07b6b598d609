"""A study from end to end. In MLflow it is a parent run, a summary run for each variant, and the seeds below those."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from fbcc import storage
from fbcc.basics.errors import RunFailed
from fbcc.runs.group import Group, Seeds
from fbcc.runs.plan import Streams
from fbcc.runs.run import Run

from . import folders, formats
from . import report as reports
from .report import COSTS, Outcome, Report
from .spec import Study, Variant


def run(study: Study, streams: Streams) -> tuple[Report, dict[str, Any]]:
    """Start or resume `study`. Returns its report, and what `fbcc ablate --json` prints."""
    group = Group("study", study, streams)
    home, store = group.folder, group.store
    places = folders.assign(study, home)

    def cell(variant: Variant, seed: int, parent: str | None = None) -> Run:
        config = variant.config.model_copy(update={"seed": seed, "name": f"{places[variant.name]} seed {seed}"})
        tags = {"kind": "seed", "variant": variant.name, "mlflow.runName": f"{variant.name}, seed {seed}"}
        return group.run(config, f"{places[variant.name]}/seed-{seed}", tags, parent)

    # Seed by seed, so that an interrupted study has whole pairs to compare, and shared prefixes are used while fresh.
    grid = [(variant, seed) for seed in study.seeds for variant in study.variants if not variant.refusal]
    for begun in (cell(*place) for place in grid):
        if begun.folder.exists():
            begun.claim(streams.of(begun.config))

    identity = study.base.outcome_settings()
    with group.started(identity, {"base": study.source}, study.base.scale), ExitStack() as open_runs:
        folders.record_names(places, home)
        summaries: dict[str, str | None] = {}
        if store:
            from . import tracking

            summaries = tracking.open_variants(store, study, group, places, open_runs)
        found = group.run_all([(each.name, cell(each, seed, summaries.get(each.name))) for each, seed in grid])
        outcomes = []
        for variant in study.variants:
            runs = found.get(variant.name) or Seeds({}, dict.fromkeys(study.seeds, str(variant.refusal)))
            outcomes.append(Outcome(runs.finished, runs.failed, variant))
        report = reports.make(study, outcomes, folders.earlier_runs(study, places, home))
        for name, render in formats.FILES.items():
            storage.write(home / name, render(report))
        if not any(outcome.finished for outcome in outcomes):
            raise RunFailed(f"every run failed. The first: {outcomes[0].failed[study.seeds[0]]}")
    if store and group.run_id:
        tracking.record(store, report, home, group.run_id, summaries)
    return report, _summary(report, home, group.run_id, summaries)


def _summary(report: Report, folder: Path, parent: str | None, summaries: dict[str, str | None]) -> dict[str, Any]:
    def figures(outcome: Outcome, metric: str) -> dict[str, Any]:
        mean, margin, n = outcome.estimate(metric) or (None, None, 0)
        entry: dict[str, Any] = {"mean": mean, "margin": margin, "n": n}
        if difference := report.differences.get((outcome.variant.name, metric)):
            entry["difference"] = difference.estimate and difference.estimate._asdict()
            entry |= {"p": difference.p, "verdict": report.verdict(outcome, metric)}
            entry |= {"detectable": difference.detectable, "seeds_needed": difference.seeds_needed}
        if beside := outcome.beside(metric):
            entry["beside"] = {name: found._asdict() for name, found in beside.items()}
        return entry

    variants = [
        {
            "name": outcome.variant.name,
            "run_ids": [result["run_id"] for result in outcome.finished.values()],
            "summary_run_id": summaries.get(outcome.variant.name),
            "failed": outcome.failed,
            "metrics": {metric: figures(outcome, metric) for metric in [*report.study.metrics, *COSTS]},
        }
        for outcome in report.outcomes
    ]
    return {"name": report.study.name, "run_id": parent, "variants": variants, "report": str(folder / "report.html")}
