"""A study's own runs in MLflow. Variants carry the same names as single runs do, so that Compare lines them up."""

import math
from collections.abc import Collection
from contextlib import ExitStack

from mlflow.entities import RunTag

from fbcc.basics.wording import format_count
from fbcc.evaluation import results
from fbcc.experiments.experiment import Experiment
from fbcc.tracking import views
from fbcc.tracking.record import RunRecord
from fbcc.tracking.store import Store, quote_as_code, tolerate_outage
from fbcc.tracking.tracker import Tracker

from .report import Outcome, Report
from .settings import MAX_RUNS
from .spec import Variant


def open_variants(
    tracker: Tracker,
    variants: list[Variant],
    dataset: str | None,
    experiment: Experiment,
    folders: dict[str, str],
    stack: ExitStack,
) -> dict[str, str | None]:
    """Open each variant's summary run, and return their ids. All close when `stack` does."""
    tags = {"kind": "variant", "study": experiment.spec.name} | ({"dataset": dataset} if dataset else {})
    if experiment.mlflow_id:
        tags["mlflow.parentRunId"] = experiment.mlflow_id
    summary_ids = {}
    for variant in variants:
        params = {key: value for key, value in variant.key.settings.items() if key != "seed"}
        folder = experiment.folder / folders[variant.full_name]
        tuned_by = {"tuned_by": variant.search.name} if variant.search else {}
        variant_tags = tags | {"variant": variant.full_name} | tuned_by
        record = RunRecord(folder, experiment.spec.experiment, variant.label, params, variant_tags)
        summary_ids[variant.full_name] = stack.enter_context(tracker.open_parent(record))
    return summary_ids


def record_variants(
    store: Store,
    reports: list[Report],
    summary_ids: dict[str, str | None],
    study_run_id: str,
) -> None:
    """Give each variant's summary run its means and verdicts, or the reason that all its seeds failed."""
    rows = [(report, outcome) for report in reports for outcome in report.outcomes]
    with tolerate_outage("record the variants' means"):
        for report, outcome in rows:
            run_id = summary_ids[outcome.variant.full_name]
            if run_id is None:
                continue
            verdicts = {f"verdict.{metric}": report.get_verdict(outcome, metric) for metric in report.study.metrics}
            _set_verdicts(store, run_id, verdicts | {"reference": report.outcomes[0].variant.full_name})
            if outcome.finished:
                _record_means(store, run_id, report, outcome)
            else:
                store.describe(run_id, quote_as_code(next(iter(outcome.failed.values()))))
                store.end_run(run_id, "failed", store.client.get_run(run_id).info.start_time)
        _hide_earlier_variants(store, study_run_id, summary_ids.values())


def _set_verdicts(store: Store, run_id: str, verdicts: dict[str, str]) -> None:
    """Tag a run with these verdicts, in place of those from any earlier report."""
    earlier = store.client.get_run(run_id).data.tags
    for key in earlier.keys() - verdicts.keys():
        if key == "reference" or key.startswith("verdict."):
            store.client.delete_tag(run_id, key)
    store.client.log_batch(run_id, tags=[RunTag(*tag) for tag in verdicts.items()])


def _hide_earlier_variants(store: Store, study_run_id: str, current_ids: Collection[str | None]) -> None:
    """Take the variants that the study no longer has out of its table. They keep their runs, but no verdict."""
    study = store.client.get_run(study_run_id)
    children = views.make_children_filter(study)
    for run in store.client.search_runs([study.info.experiment_id], children, max_results=MAX_RUNS):
        if run.info.run_id not in current_ids:
            _set_verdicts(store, run.info.run_id, {})
            store.client.set_tag(run.info.run_id, "kind", "earlier variant")


def _record_means(store: Store, run_id: str, report: Report, outcome: Outcome) -> None:
    """Log the means at the step of the last task, and give the run the duration of an average seed."""
    run = store.client.get_run(run_id)
    first_seed = next(iter(outcome.finished.values()))
    estimates = {name: estimate for name in results.flatten_metrics(first_seed) if (estimate := outcome.estimate(name))}
    values = {name: estimate.mean for name, estimate in estimates.items()} | {"n": len(outcome.finished)}
    for name in estimates.keys() & report.study.metrics:
        if (margin := estimates[name].margin) is not None:
            values[f"{name}_margin"] = margin
    # A metric cannot be deleted, so one that no longer has a value, such as the margin of one seed, becomes NaN.
    outdated = [name for name, value in run.data.metrics.items() if name not in values and not math.isnan(value)]
    if outdated or not values.items() <= run.data.metrics.items():
        values |= dict.fromkeys(outdated, math.nan)
        tasks = len(first_seed["scores"]["label_free"]["matrix"])
        # MLflow shows the value at the highest step, so new means must never be logged below earlier ones.
        earlier_steps = [metric.step for metric in store.client.get_metric_history(run_id, "n")]
        store.log_metrics(run_id, values, step=max([tasks, *earlier_steps]))
    seeds = format_count(len(outcome.finished), "seed")
    store.describe(run_id, f"Means over {seeds} after the last task. Its duration is an average seed's.")
    store.client.set_terminated(run_id, "FINISHED", run.info.start_time + round(1000 * values["seconds"]))
