"""A study from end to end. In MLflow it is a parent run, a summary run for each variant, and the seeds below those."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from fbcc.roots.tune.expected import expected_runs as expected_trials

from fbcc.basics.errors import RunFailed
from fbcc.experiments.experiment import Group, Seeds
from fbcc.experiments.forecast import Expected
from fbcc.experiments.glossary import how_to_repeat
from fbcc.runs.identity import has_begun
from fbcc.runs.run import Run
from fbcc.runs.streams import Streams

from . import document, folders, searches, winner
from . import report as reports
from .report import COSTS, Outcome, Report
from .spec import Study, Variant
from .spreadsheets import runs_csv, summary_csv


def _cell(group: Group, folder: str, variant: Variant, seed: int, parent: str | None = None) -> Run:
    config = group.spec.reseeded(variant.config, seed).model_copy(update={"name": f"{folder} seed {seed}"})
    tags = {"kind": "seed", "variant": variant.name, "mlflow.runName": f"seed {seed}, {variant.label}"}
    return group.run(config, f"{folder}/seed-{seed}", tags, parent)


def _cells(
    study: Study, variants: list[Variant], group: Group, parents: Mapping[str, str | None] = {}
) -> list[tuple[str, Run]]:
    """Seed by seed, so that an interrupted study has whole pairs, and shared prefixes are used while fresh."""
    places = folders.assign(study, group.folder)
    possible = [variant for variant in variants if not variant.refusal]
    return [
        (variant.name, _cell(group, places[variant.name], variant, seed, parents.get(variant.name)))
        for seed in study.seeds
        for variant in possible
    ]


def _own_runs(study: Study, group: Group) -> list[Run]:
    """Refuses a folder that holds another run."""
    runs = [run for _, run in _cells(study, study.variants, group)]
    for run in runs:
        if has_begun(run.folder):
            run.require_unchanged(group.streams.of(run.config))
    return runs


def expected_runs(study: Study, streams: Streams) -> list[Expected]:
    """A search that has no winner yet is stood in for by its base."""
    tuning = [run for search in study.searches.values() for run in expected_trials(search, streams)]
    study = searches.with_winners(study, searches.stored(study, streams), streams)
    return [*tuning, *(Expected(run, done=run.finished) for run in _own_runs(study, Group("study", study, streams)))]


def run(study: Study, streams: Streams) -> dict[str, Any]:
    """Start or resume `study`. Returns what `fbcc ablate --json` prints."""
    group = Group("study", study, streams)
    home, store = group.folder, group.store
    expected = _progress(searches.with_winners(study, searches.stored(study, streams), streams), group)
    identity = study.base.outcome_settings()
    with group.started(identity, [], {"base": study.source}, study.base.scale, expected), ExitStack() as open_runs:
        study.inputs().save(home)
        found = searches.run_all(study, group)
        study = searches.with_winners(study, found, streams)
        outcomes: list[Outcome] = []
        summaries: dict[str, str | None] = {}
        while waiting := study.variants[len(outcomes) :]:
            group.expect(**_progress(study, group))
            places = folders.assign(study, home)
            folders.record_names(places, home)
            if store:
                from . import tracking

                summaries |= tracking.open_variants(store, waiting, group, places, open_runs)
            outcomes += _outcomes(study, waiting, group, summaries)
            study = winner.with_next_variant(study, outcomes, streams)

        report = reports.make(study, outcomes, folders.earlier_runs(study, places, home), found)
        inputs = study.inputs()
        repeat = inputs.command("ablate", [source for variant in study.variants for source in variant.config.plugins])
        inputs.set_repeat(study.repeat_file(inputs), repeat)
        group.keep(inputs)
        explanation = winner.explain(report)
        files = {"report.csv": summary_csv(report), "runs.csv": runs_csv(report)}
        files |= {winner.SIMPLEST: explanation.settings_file(inputs, home)} if explanation else {}
        written = document.of(report, explanation, how_to_repeat(inputs, repeat, study.base))
        group.publish(written, files)
        if not any(outcome.finished for outcome in outcomes):
            raise RunFailed(f"every run failed. The first: {outcomes[0].failed[study.seeds[0]]}")
    if store and group.run_id:
        tracking.record(store, report, summaries, group.run_id)
    text = {"outcome": written.outcome, "tables": [table._asdict() for table in written.tables], "notes": written.notes}
    explained = {"winner": explanation.summary(home)} if explanation else {}
    return _summary(report, home, group.run_id, summaries) | text | explained | {"repeat": repeat}


def _progress(study: Study, group: Group) -> dict[str, Any]:
    own = [f"{run.folder.parent.name}/{run.folder.name}" for run in _own_runs(study, group)]
    tuning = [search.name for search in study.searches.values()]
    return {"total": len(own), "folders": own, "metric": study.metrics[0], "varied": study.varied, "searches": tuning}


def _outcomes(study: Study, variants: list[Variant], group: Group, parents: Mapping[str, str | None]) -> list[Outcome]:
    by_variant = group.run_all(_cells(study, variants, group, parents))
    outcomes = []
    for variant in variants:
        runs = by_variant.get(variant.name) or Seeds({}, dict.fromkeys(study.seeds, str(variant.refusal)))
        outcomes.append(Outcome(runs.finished, runs.failed, variant))
    return outcomes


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
            "search": searches.effort(report.searches[outcome.variant.levels["variant"]])
            if outcome.variant.search
            else None,
            "metrics": {metric: figures(outcome, metric) for metric in [*report.study.metrics, *COSTS]},
        }
        for outcome in report.outcomes
    ]
    return {"name": report.study.name, "run_id": parent, "variants": variants, "report": str(folder / "report.html")}
