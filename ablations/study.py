"""A study from end to end. In MLflow it is a parent run, a summary run for each variant, and the seeds below those."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from fbcc.roots.tune.expected import list_expected_runs as list_search_runs

from fbcc.basics.errors import RunFailed
from fbcc.experiments.experiment import Experiment
from fbcc.experiments.forecast import Expected
from fbcc.experiments.glossary import make_repeat_section
from fbcc.experiments.ledger import Evidence
from fbcc.experiments.looks import Looks
from fbcc.experiments.one_code import place_under_one_code
from fbcc.experiments.seed_results import SeedResults
from fbcc.runs.identity import has_begun
from fbcc.runs.run import Run
from fbcc.runs.streams import Streams

from . import document, folders, searches, winner
from .report import COSTS, Outcome, Report, compare_variants
from .spec import Study, Variant
from .spreadsheets import format_runs_csv, format_summary_csv


def _plan_runs(study: Study, experiment: Experiment, parents: Mapping[str, str | None] = {}) -> list[tuple[str, Run]]:
    """List the runs seed by seed, so that an interrupted study has whole pairs, and prefixes are used while fresh."""
    variant_folders = folders.assign(study, experiment.folder)

    def plan_run(variant: Variant, seed: int) -> Run:
        folder = variant_folders[variant.name]
        config = study.with_seed(variant.config, seed).model_copy(update={"name": f"{folder} seed {seed}"})
        tags = {"kind": "seed", "variant": variant.name, "mlflow.runName": f"seed {seed}, {variant.label}"}
        return experiment.plan_run(config, f"{folder}/seed-{seed}", tags, parents.get(variant.name))

    possible = [variant for variant in study.variants if not variant.refusal]
    return [(variant.name, plan_run(variant, seed)) for seed in study.seeds for variant in possible]


def _plan_checked_runs(study: Study, experiment: Experiment) -> list[Run]:
    """List all the study's own runs. A folder that holds another run is refused."""
    runs = place_under_one_code([run for _, run in _plan_runs(study, experiment)])
    for run in runs:
        if has_begun(run.folder):
            experiment.streams.make_key(run.config).require_match(run.folder)
    return runs


def list_expected_runs(study: Study, streams: Streams) -> list[Expected]:
    """List the runs for a dry run. A search that has no winner yet is stood in for by its base."""
    tuning = [run for search in study.searches.values() for run in list_search_runs(search, streams)]
    study = searches.with_stored_winners(study, streams)
    runs = _plan_checked_runs(study, Experiment("study", study, streams))
    return tuning + [Expected(run, done=run.is_finished) for run in runs]


def run(study: Study, streams: Streams) -> dict[str, Any]:
    """Start or resume `study`. Returns what `fbcc ablate --json` prints."""
    experiment = Experiment("study", study, streams)
    home, store = experiment.folder, experiment.store
    expected = _describe_progress(searches.with_stored_winners(study, streams), experiment)
    key = study.make_key(study.base, streams)
    key.require_match(home)  # Before Ray starts.
    configs = [variant.config for variant in study.variants]
    configs += [corner for search in study.searches.values() for corner in search.list_corners()]
    inputs = study.collect_inputs()
    inputs.announce()
    with ExitStack() as stack:
        machines = stack.enter_context(experiment.acquire(study.base.scale, configs))
        stack.enter_context(experiment.start(key, machines, {"base": study.source}, expected))
        inputs.save(home)
        search_results = searches.run_all(study, experiment, machines)
        study = searches.with_winners(study, search_results, streams)
        outcomes: list[Outcome] = []
        summary_ids: dict[str, str | None] = {}
        while waiting := study.variants[len(outcomes) :]:  # A study of a winner adds variants as it goes.
            experiment.expect(**_describe_progress(study, experiment))
            variant_folders = folders.assign(study, home)
            folders.record_names(variant_folders, home)
            if tracker := experiment.runner.tracker:
                from . import tracking

                summary_ids |= tracking.open_variants(tracker, waiting, experiment, variant_folders, stack)
            outcomes = _run_variants(study, experiment, summary_ids)
            study = winner.with_next_variant(study, outcomes, streams)

        earlier_runs = folders.find_earlier_runs(study, variant_folders, home)
        report = compare_variants(study, outcomes, earlier_runs, search_results, Looks.load(home), variant_folders)
        report = replace(report, evidence=_count_evidence(study, experiment))
        report.looks.save(home)
        archive = study.collect_inputs()
        plugin_sources = [source for variant in study.variants for source in variant.config.plugins]
        repeat = archive.make_repeat_command("ablate", plugin_sources)
        archive.add_repeat_file(study.make_repeat_file(archive), repeat)
        experiment.save_inputs(archive)
        explanation = winner.explain(report)
        files = {"report.csv": format_summary_csv(report), "runs.csv": format_runs_csv(report)}
        if explanation:
            files[winner.SIMPLEST_FILE] = explanation.format_settings_file(archive, home)
        page = document.build_document(report, explanation, make_repeat_section(archive, repeat, study.base))
        experiment.publish(page, files)
        if not any(outcome.finished for outcome in outcomes):
            raise RunFailed(f"every run failed. The first: {outcomes[0].failed[study.seeds[0]]}")
    if store and experiment.mlflow_id:
        tracking.record_variants(store, report, summary_ids, experiment.mlflow_id)
    text = {"outcome": page.outcome, "tables": [table._asdict() for table in page.tables], "notes": page.notes}
    explained = {"winner": explanation.summarise(home)} if explanation else {}
    return _summarise(report, home, experiment.mlflow_id, summary_ids) | text | explained | {"repeat": repeat}


def _describe_progress(study: Study, experiment: Experiment) -> dict[str, Any]:
    run_folders = [f"{run.folder.parent.name}/{run.folder.name}" for run in _plan_checked_runs(study, experiment)]
    return {
        "total": len(run_folders),
        "folders": run_folders,
        "metric": study.metrics[0],
        "varied": study.varied,
        "searches": [search.name for search in study.searches.values()],
    }


def _run_variants(study: Study, experiment: Experiment, parents: Mapping[str, str | None]) -> list[Outcome]:
    by_variant = experiment.runner.run_all(_plan_runs(study, experiment, parents), study.metrics)
    outcomes = []
    for variant in study.variants:
        runs = by_variant.get(variant.name) or SeedResults({}, dict.fromkeys(study.seeds, str(variant.refusal)))
        outcomes.append(Outcome(**vars(runs), variant=variant))
    return outcomes


def _count_evidence(study: Study, experiment: Experiment) -> Evidence:
    settings = [run.config.data for _, run in _plan_runs(study, experiment)]
    return Evidence.measure(study.ledger, settings, "scored", experiment.streams)


def _summarise(report: Report, folder: Path, run_id: str | None, summary_ids: dict[str, str | None]) -> dict[str, Any]:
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

    def summarise_variant(outcome: Outcome) -> dict[str, Any]:
        variant = outcome.variant
        return {
            "name": variant.name,
            "run_ids": [result["run_id"] for result in outcome.finished.values()],
            "summary_run_id": summary_ids.get(variant.name),
            "failed": outcome.failed,
            "settings": differing[variant.name],
            "search": searches.summarise_search(report.searches[variant.levels["variant"]]) if variant.search else None,
            "metrics": {metric: summarise_metric(outcome, metric) for metric in [*report.study.metrics, *COSTS]},
        }

    differing, best = report.study.differing, report.find_best()
    return {
        "name": report.study.name,
        "run_id": run_id,
        "variants": list(map(summarise_variant, report.outcomes)),
        "best": best and {"name": best[0].variant.name, "tied": [outcome.variant.name for outcome in best[1]]},
        "evidence": report.evidence and report.evidence._asdict(),
        "report": str(folder / "report.html"),
    }
