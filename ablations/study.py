"""A study from end to end. In MLflow it is a parent run, a summary run for each variant, and the seeds below those."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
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
from fbcc.runs import plan as plans
from fbcc.runs.identity import has_begun
from fbcc.runs.key import RunKey
from fbcc.runs.run import Run
from fbcc.runs.streams import Streams

from . import datasets, document, folders, searches, winner
from .folders import EarlierRuns
from .report import Outcome, Report, compare_variants, name_forgetting, record_look
from .spec import Study, Variant, collect_inputs
from .spreadsheets import format_runs_csv, format_summary_csv
from .summary import summarise


def _plan_runs(
    study: Study, experiment: Experiment, folders: Mapping[str, str], parents: Mapping[str, str | None] = {}
) -> list[tuple[str, Run]]:
    """List the runs seed by seed, so that an interrupted study has whole pairs, and prefixes are used while fresh."""

    def plan_run(variant: Variant, seed: int) -> Run:
        folder = folders[variant.full_name]
        config = study.with_seed(variant.config, seed).model_copy(update={"name": f"{folder} seed {seed}"})
        tags = {"kind": "seed", "variant": variant.full_name, "mlflow.runName": f"seed {seed}, {variant.label}"}
        return experiment.plan_run(config, f"{folder}/seed-{seed}", tags, parents.get(variant.full_name))

    possible = [variant for variant in study.variants if not variant.refusal]
    return [(variant.name, plan_run(variant, seed)) for seed in study.seeds for variant in possible]


def _plan_checked_runs(columns: Sequence[Study], experiment: Experiment) -> list[Run]:
    """List all the study's own runs. A folder that holds another run is refused."""
    variant_folders, planned = folders.assign(columns, experiment.folder), []
    for study in columns:
        runs = place_under_one_code([run for _, run in _plan_runs(study, experiment, variant_folders)])
        for run in runs:
            if has_begun(run.folder):
                study.screen(experiment.streams).make_key(run.config).require_match(run.folder)
        planned += runs
    return planned


def list_expected_runs(columns: Sequence[Study], streams: Streams) -> list[Expected]:
    """List the runs for a dry run. A search that has no winner yet is stood in for by its base."""
    tuning = [run for search in searches.list_distinct(columns) for run in list_search_runs(search, streams)]
    columns = [searches.with_stored_winners(study, streams) for study in columns]
    runs = _plan_checked_runs(columns, Experiment("study", columns[0], streams))
    return tuning + [Expected(run, done=run.is_finished) for run in runs]


def run(columns: Sequence[Study], streams: Streams) -> dict[str, Any]:
    """Start or resume a study with these columns. Returns what `fbcc ablate --json` prints."""
    first = columns[0]
    experiment = Experiment("study", first, streams)
    expected = _describe_progress([searches.with_stored_winners(study, streams) for study in columns], experiment)
    key = _make_key(first, streams)
    key.require_match(experiment.folder)  # Before Ray starts.
    configs = [variant.config for study in columns for variant in study.variants]
    configs += [corner for search in searches.list_distinct(columns) for corner in search.list_corners()]
    inputs = collect_inputs(columns)
    inputs.announce()
    with ExitStack() as stack:
        machines = stack.enter_context(experiment.acquire(first.base.scale, configs))
        stack.enter_context(experiment.start(key, machines, configs, {"base": first.source}, expected))
        inputs.save(experiment.folder)
        experiment.expect(stage="tuning the variants")
        search_results = searches.run_all(columns, streams, machines)
        columns = [searches.with_winners(study, search_results, streams) for study in columns]
        summary_ids: dict[str, str | None] = {}
        by_column = [_run_column(index, columns, experiment, summary_ids, stack) for index in range(len(columns))]
        variant_folders = folders.assign(columns, experiment.folder)
        earlier = folders.find_earlier_runs(columns, variant_folders, experiment.folder)
        looks = record_look(columns, Looks.load(experiment.folder), earlier, variant_folders)
        looks.save(experiment.folder)
        reports = []
        for study, outcomes in zip(columns, by_column, strict=True):
            tuned = {entry: search_results[search.name] for entry, search in study.searches.items()}
            evidence = _count_evidence(study, streams)
            report = compare_variants(study, outcomes, looks, variant_folders)
            reports.append(replace(report, columns=len(columns), searches=tuned, evidence=evidence))
        published = _publish(reports, earlier, experiment)
        if not any(outcome.finished for outcomes in by_column for outcome in outcomes):
            raise RunFailed(f"every run failed. The first: {by_column[0][0].failed[first.seeds[0]]}")
    if experiment.store and experiment.mlflow_id:
        from .tracking import record_variants

        record_variants(experiment.store, reports, summary_ids, experiment.mlflow_id)
    return summarise(reports, experiment.folder, experiment.mlflow_id, summary_ids) | published


def _make_key(first: Study, streams: Streams) -> RunKey:
    """Return the key of the study's base. With `datasets` there is no one base, and each run's own key guards it."""
    if first.has_own_base:
        return RunKey.from_config(plans.configure(first.plan))
    return first.make_key(first.base, streams)


def _run_column(
    index: int, columns: list[Study], experiment: Experiment, summary_ids: dict[str, str | None], stack: ExitStack
) -> list[Outcome]:
    """Run one column's variants, and add their runs in MLflow to `summary_ids`. A study of a winner grows meanwhile."""
    outcomes: list[Outcome] = []
    while waiting := (study := columns[index]).variants[len(outcomes) :]:
        stage = f"running the variants on {study.dataset or study.data_title}"
        experiment.expect(**_describe_progress(columns, experiment), stage=stage)
        variant_folders = folders.assign(columns, experiment.folder)
        folders.record_names(variant_folders, experiment.folder)
        if tracker := experiment.runner.tracker:
            from .tracking import open_variants

            summary_ids |= open_variants(tracker, waiting, study.dataset, experiment, variant_folders, stack)
        runs = _plan_runs(study, experiment, variant_folders, summary_ids)
        metrics = [*study.metrics, name_forgetting(study.metrics[0])] if study.has_overview else study.metrics
        by_variant = experiment.for_column(study).runner.run_all(runs, metrics)
        outcomes = []
        for variant in study.variants:
            refused = SeedResults({}, dict.fromkeys(study.seeds, str(variant.refusal)))
            outcomes.append(Outcome(**vars(by_variant.get(variant.name, refused)), variant=variant))
        columns[index] = winner.with_next_variant(study, outcomes, experiment.streams)
    return outcomes


def _publish(reports: list[Report], earlier: Sequence[EarlierRuns], experiment: Experiment) -> dict[str, Any]:
    """Write the study's inputs and its report, and return what they add to its result."""
    columns, home = [report.study for report in reports], experiment.folder
    archive = collect_inputs(columns)
    sources = [source for study in columns for variant in study.variants for source in variant.config.plugins]
    repeat = archive.make_repeat_command("ablate", sources)
    archive.add_repeat_file(datasets.make_repeat_file(columns, archive), repeat)
    experiment.save_inputs(archive)
    explanation = winner.explain(reports[0])
    files = {"report.csv": format_summary_csv(reports), "runs.csv": format_runs_csv(reports, earlier)}
    if explanation:
        files[winner.SIMPLEST_FILE] = explanation.format_settings_file(archive, home)
    page = document.build_document(reports, explanation, make_repeat_section(archive, repeat, columns[0].base))
    experiment.publish(page, files)
    text = {"outcome": page.outcome, "tables": [table._asdict() for table in page.tables], "notes": page.notes}
    return text | ({"winner": explanation.summarise(home)} if explanation else {}) | {"repeat": repeat}


def _describe_progress(columns: Sequence[Study], experiment: Experiment) -> dict[str, Any]:
    run_folders = [f"{run.folder.parent.name}/{run.folder.name}" for run in _plan_checked_runs(columns, experiment)]
    return {
        "builds_on": [name for study in columns for name in study.builds_on],
        "total": len(run_folders),
        "folders": run_folders,
        "metric": columns[0].metrics[0],
        "is_ranked": len(columns) == 1,
        "varied": list(dict.fromkeys(key for study in columns for key in study.varied)),
        "searches": [search.name for search in searches.list_distinct(columns)],
    }


def _count_evidence(study: Study, streams: Streams) -> Evidence:
    configs = [variant.config for variant in study.variants if not variant.refusal]
    settings = [study.with_seed(config, seed).data for seed in study.seeds for config in configs]
    return Evidence.measure(study.ledger, settings, "scored", study.screen(streams))
