"""A study from end to end. In MLflow it is a parent run, a summary run for each variant, and the seeds below those."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from fbcc.basics.errors import RunFailed
from fbcc.groups.forecast import Expected
from fbcc.groups.group import Group, Seeds
from fbcc.runs.identity import has_begun
from fbcc.runs.run import Run
from fbcc.runs.streams import Streams

from . import document, folders
from . import report as reports
from .report import COSTS, Outcome, Report
from .spec import Study, Variant
from .spreadsheets import runs_csv, summary_csv


def _cell(group: Group, folder: str, variant: Variant, seed: int, parent: str | None = None) -> Run:
    config = group.spec.reseeded(variant.config, seed).model_copy(update={"name": f"{folder} seed {seed}"})
    tags = {"kind": "seed", "variant": variant.name, "mlflow.runName": f"seed {seed}, {variant.label}"}
    return group.run(config, f"{folder}/seed-{seed}", tags, parent)


def _cells(study: Study, group: Group, parents: Mapping[str, str | None] = {}) -> list[tuple[str, Run]]:
    """Seed by seed, so that an interrupted study has whole pairs, and shared prefixes are used while fresh."""
    places = folders.assign(study, group.folder)
    possible = [variant for variant in study.variants if not variant.refusal]
    return [
        (variant.name, _cell(group, places[variant.name], variant, seed, parents.get(variant.name)))
        for seed in study.seeds
        for variant in possible
    ]


def expected_runs(study: Study, streams: Streams) -> list[Expected]:
    """Refuses a folder that holds another run."""
    runs = [run for _, run in _cells(study, Group("study", study, streams))]
    for run in runs:
        if has_begun(run.folder):
            run.require_unchanged(streams.of(run.config))
    return [Expected(run, done=run.finished) for run in runs]


def run(study: Study, streams: Streams) -> dict[str, Any]:
    """Start or resume `study`. Returns what `fbcc ablate --json` prints."""
    group = Group("study", study, streams)
    home, store = group.folder, group.store
    places = folders.assign(study, home)
    own = [f"{cell.run.folder.parent.name}/{cell.run.folder.name}" for cell in expected_runs(study, streams)]
    expected = {"total": len(own), "folders": own, "metric": study.metrics[0], "varied": study.varied}
    identity = study.base.outcome_settings()
    with group.started(identity, [], {"base": study.source}, study.base.scale, expected), ExitStack() as open_runs:
        folders.record_names(places, home)
        summaries: dict[str, str | None] = {}
        if store:
            from . import tracking

            summaries = tracking.open_variants(store, study, group, places, open_runs)
        by_variant = group.run_all(_cells(study, group, summaries))
        outcomes = []
        for variant in study.variants:
            runs = by_variant.get(variant.name) or Seeds({}, dict.fromkeys(study.seeds, str(variant.refusal)))
            outcomes.append(Outcome(runs.finished, runs.failed, variant))
        report = reports.make(study, outcomes, folders.earlier_runs(study, places, home))
        written = document.of(report)
        group.publish(written, {"report.csv": summary_csv(report), "runs.csv": runs_csv(report)})
        if not any(outcome.finished for outcome in outcomes):
            raise RunFailed(f"every run failed. The first: {outcomes[0].failed[study.seeds[0]]}")
    if store and group.run_id:
        tracking.record(store, report, summaries, group.run_id)
    text = {"outcome": written.outcome, "tables": [table._asdict() for table in written.tables], "notes": written.notes}
    return _summary(report, home, group.run_id, summaries) | text


def _summary(report: Report, folder: Path, parent: str | None, summaries: dict[str, str | None]) -> dict[str, Any]:
    def figures(outcome: Outcome, metric: str) -> dict[str, Any]:
        mean, margin, n = outcome.estimate(metric) or (None, None, 0)
        entry: dict[str, Any] = {"mean": mean, "margin": margin, "n": n}
        if difference := report.differences.get((outcome.variant.name, metric)):
            entry["difference"] = difference.estimate and difference.estimate._asdict()
            entry |= {"p": difference.p, "verdict": report.verdict(outcome, metric)}
            entry |= {"detectable": difference.detectable, "seeds_needed": difference.seeds_needed}
        if beside := outcome.beside(metric):
            entry["beside"] = {name: estimate._asdict() for name, estimate in beside.items()}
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
