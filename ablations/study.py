"""A study from end to end. In MLflow it is a parent run, a summary run for each variant, and the seeds below those."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from fbcc.roots.tune.expected import list_expected_runs as expected_trials

from fbcc.basics.errors import RunFailed
from fbcc.experiments.experiment import Experiment
from fbcc.experiments.forecast import Expected
from fbcc.experiments.glossary import make_repeat_section
from fbcc.experiments.seed_results import SeedResults
from fbcc.runs.identity import has_begun
from fbcc.runs.run import Run
from fbcc.runs.streams import Streams

from . import document, folders, searches, winner
from . import report as reports
from .report import COSTS, Outcome, Report
from .spec import Study, Variant
from .spreadsheets import format_runs_csv, format_summary_csv


def _plan_runs(
    study: Study, variants: list[Variant], experiment: Experiment, parents: Mapping[str, str | None] = {}
) -> list[tuple[str, Run]]:
    """List the runs seed by seed, so that an interrupted study has whole pairs, and prefixes are used while fresh."""
    places = folders.assign(study, experiment.folder)

    def plan_run(variant: Variant, seed: int) -> Run:
        folder = places[variant.name]
        config = study.with_seed(variant.config, seed).model_copy(update={"name": f"{folder} seed {seed}"})
        tags = {"kind": "seed", "variant": variant.name, "mlflow.runName": f"seed {seed}, {variant.label}"}
        return experiment.plan_run(config, f"{folder}/seed-{seed}", tags, parents.get(variant.name))

    possible = [variant for variant in variants if not variant.refusal]
    return [(variant.name, plan_run(variant, seed)) for seed in study.seeds for variant in possible]


def _plan_checked_runs(study: Study, experiment: Experiment) -> list[Run]:
    """List all the study's own runs. A folder that holds another run is refused."""
    runs = [run for _, run in _plan_runs(study, study.variants, experiment)]
    for run in runs:
        if has_begun(run.folder):
            experiment.streams.make_key(run.config).require_match(run.folder)
    return runs


def list_expected_runs(study: Study, streams: Streams) -> list[Expected]:
    """List the runs for a dry run. A search that has no winner yet is stood in for by its base."""
    tuning = [run for search in study.searches.values() for run in expected_trials(search, streams)]
    study = searches.with_winners(study, searches.load_results(study, streams), streams)
    return [
        *tuning,
        *(
            Expected(run, done=run.is_finished)
            for run in _plan_checked_runs(study, Experiment("study", study, streams))
        ),
    ]


def run(study: Study, streams: Streams) -> dict[str, Any]:
    """Start or resume `study`. Returns what `fbcc ablate --json` prints."""
    experiment = Experiment("study", study, streams)
    home, store = experiment.folder, experiment.store
    expected = _describe_progress(
        searches.with_winners(study, searches.load_results(study, streams), streams), experiment
    )
    key = study.make_key(study.base, streams)
    key.require_match(home)  # Before Ray starts.
    configs = [variant.config for variant in study.variants]
    configs += [corner for search in study.searches.values() for corner in search.list_corners()]
    with ExitStack() as stack:
        machines = stack.enter_context(experiment.acquire(study.base.scale, configs))
        stack.enter_context(experiment.start(key, machines, {"base": study.source}, expected))
        study.collect_inputs().save(home)
        search_results = searches.run_all(study, experiment, machines)
        study = searches.with_winners(study, search_results, streams)
        outcomes: list[Outcome] = []
        summaries: dict[str, str | None] = {}
        while waiting := study.variants[len(outcomes) :]:
            experiment.expect(**_describe_progress(study, experiment))
            places = folders.assign(study, home)
            folders.record_names(places, home)
            if tracker := experiment.runner.tracker:
                from . import tracking

                summaries |= tracking.open_variants(tracker, waiting, experiment, places, stack)
            outcomes += _run_variants(study, waiting, experiment, summaries)
            study = winner.with_next_variant(study, outcomes, streams)

        report = reports.compare_variants(
            study, outcomes, folders.find_earlier_runs(study, places, home), search_results
        )
        inputs = study.collect_inputs()
        repeat = inputs.make_repeat_command(
            "ablate", [source for variant in study.variants for source in variant.config.plugins]
        )
        inputs.add_repeat_file(study.make_repeat_file(inputs), repeat)
        experiment.save_inputs(inputs)
        explanation = winner.explain(report)
        files = {"report.csv": format_summary_csv(report), "runs.csv": format_runs_csv(report)}
        files |= {winner.SIMPLEST_FILE: explanation.format_settings_file(inputs, home)} if explanation else {}
        written = document.build_document(report, explanation, make_repeat_section(inputs, repeat, study.base))
        experiment.publish(written, files)
        if not any(outcome.finished for outcome in outcomes):
            raise RunFailed(f"every run failed. The first: {outcomes[0].failed[study.seeds[0]]}")
    if store and experiment.mlflow_id:
        tracking.record_variants(store, report, summaries, experiment.mlflow_id)
    text = {"outcome": written.outcome, "tables": [table._asdict() for table in written.tables], "notes": written.notes}
    explained = {"winner": explanation.summary(home)} if explanation else {}
    return _summarise(report, home, experiment.mlflow_id, summaries) | text | explained | {"repeat": repeat}


def _describe_progress(study: Study, experiment: Experiment) -> dict[str, Any]:
    run_folders = [f"{run.folder.parent.name}/{run.folder.name}" for run in _plan_checked_runs(study, experiment)]
    tuning = [search.name for search in study.searches.values()]
    return {
        "total": len(run_folders),
        "folders": run_folders,
        "metric": study.metrics[0],
        "varied": study.varied,
        "searches": tuning,
    }


def _run_variants(
    study: Study, variants: list[Variant], experiment: Experiment, parents: Mapping[str, str | None]
) -> list[Outcome]:
    by_variant = experiment.runner.run_all(_plan_runs(study, variants, experiment, parents))
    outcomes = []
    for variant in variants:
        runs = by_variant.get(variant.name) or SeedResults({}, dict.fromkeys(study.seeds, str(variant.refusal)))
        outcomes.append(Outcome(runs.finished, runs.failed, variant))
    return outcomes


def _summarise(report: Report, folder: Path, parent: str | None, summaries: dict[str, str | None]) -> dict[str, Any]:
    def summarise_metric(outcome: Outcome, metric: str) -> dict[str, Any]:
        mean, margin, n = outcome.estimate(metric) or (None, None, 0)
        entry: dict[str, Any] = {"mean": mean, "margin": margin, "n": n}
        if difference := report.differences.get((outcome.variant.name, metric)):
            entry["difference"] = difference.estimate and difference.estimate._asdict()
            entry |= {"p": difference.p, "verdict": report.get_verdict(outcome, metric)}
            entry |= {"detectable": difference.detectable, "seeds_needed": difference.seeds_needed}
        if beside := outcome.estimate_beside(metric):
            entry["beside"] = {name: estimate._asdict() for name, estimate in beside.items()}
        return entry

    variants = [
        {
            "name": outcome.variant.name,
            "run_ids": [result["run_id"] for result in outcome.finished.values()],
            "summary_run_id": summaries.get(outcome.variant.name),
            "failed": outcome.failed,
            "search": searches.summarise_search(report.searches[outcome.variant.levels["variant"]])
            if outcome.variant.search
            else None,
            "metrics": {metric: summarise_metric(outcome, metric) for metric in [*report.study.metrics, *COSTS]},
        }
        for outcome in report.outcomes
    ]
    return {"name": report.study.name, "run_id": parent, "variants": variants, "report": str(folder / "report.html")}
