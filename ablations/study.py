"""A study from end to end. In MLflow it is a parent run, a summary run for each variant, and the seeds below those."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ablations import formats
from ablations import report as reports
from ablations.report import COSTS, Outcome, Report
from ablations.spec import Study, Variant
from fbcc import parallel, runs, storage
from fbcc.errors import RunFailed
from fbcc.parallel import Streams
from fbcc.prefixes import PrefixCache
from fbcc.runs import Run
from fbcc.workspace import require_unchanged

log = logging.getLogger(__name__)


def run(study: Study, streams: Streams) -> tuple[Report, dict[str, Any]]:
    """Start or resume `study`. Returns its report, and what `fbcc ablate --json` prints."""
    workspace = streams.workspace
    folder, store = workspace.study(study.name), runs.store_for(study.base, workspace)
    workspace.prepare()

    def cell(variant: Variant, seed: int, parent: str | None = None) -> Run:
        config = variant.config.model_copy(update={"seed": seed, "name": f"{variant.folder_name} seed {seed}"})
        tags = {
            "kind": "seed",
            "study": study.name,
            "variant": variant.name,
            "mlflow.runName": f"{variant.name}, seed {seed}",
        }
        tags |= {"mlflow.parentRunId": parent} if parent else {}
        return Run(
            config, folder / variant.folder_name / f"seed-{seed}", store, tags, PrefixCache.of(config, workspace)
        )

    # Seed by seed, so that an interrupted study has whole pairs to compare, and shared prefixes are used while fresh.
    grid = [(variant, seed) for seed in study.seeds for variant in study.variants if not variant.refusal]
    for begun in (cell(*place) for place in grid):
        if begun.folder.exists():
            begun.claim(streams.of(begun.config))

    with (
        runs.placed(study.base.scale, workspace, store, alone=False) as placement,
        storage.exclusive(folder),
        ExitStack() as open_runs,
    ):
        require_unchanged(folder, study.base.outcome_settings())
        log.info("Study %s: %d runs. To resume it, add name=%s", study.name, len(grid), study.name)
        parent: str | None = None
        summaries: dict[str, str | None] = {}
        if store:
            from ablations import tracking

            parent, summaries = tracking.open_runs(store, study, folder, open_runs)
        cells = [cell(variant, seed, summaries.get(variant.name)) for variant, seed in grid]
        found = parallel.run_all(cells, streams, placement, folder)
        report = reports.make(study, [_outcome(variant, study, grid, found) for variant in study.variants])
        for name, render in formats.FILES.items():
            storage.write(folder / name, render(report))
        if not any(outcome.finished for outcome in report.outcomes):
            raise RunFailed(f"every run failed. The first: {found[0]}")
    if store and parent:
        tracking.record(store, report, folder, parent, summaries)
    return report, _summary(report, folder, parent, summaries)


def _outcome(variant: Variant, study: Study, grid: list[tuple[Variant, int]], found: list[Any]) -> Outcome:
    by_seed = dict.fromkeys(study.seeds, variant.refusal)
    by_seed |= {seed: outcome for (whose, seed), outcome in zip(grid, found, strict=True) if whose is variant}
    return Outcome(
        variant,
        finished={seed: outcome for seed, outcome in by_seed.items() if isinstance(outcome, dict)},
        failed={seed: outcome for seed, outcome in by_seed.items() if isinstance(outcome, str)},
    )


def _summary(report: Report, folder: Path, parent: str | None, summaries: dict[str, str | None]) -> dict[str, Any]:
    def figures(outcome: Outcome, metric: str) -> dict[str, Any]:
        mean, margin, n = outcome.estimate(metric) or (None, None, 0)
        entry: dict[str, Any] = {"mean": mean, "margin": margin, "n": n}
        if difference := report.differences.get((outcome.variant.name, metric)):
            entry["difference"] = difference.estimate and difference.estimate._asdict()
            entry |= {"p": difference.p, "verdict": report.verdict(outcome, metric)}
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
