"""A study's own runs in MLflow. Variants carry the same names as single runs do, so that Compare lines them up."""

from contextlib import ExitStack

from fbcc.groups.group import Group
from fbcc.tracking.store import Store, tolerating_outage
from fbcc.training import results

from .report import Outcome, Report
from .spec import Study


def open_variants(
    store: Store, study: Study, group: Group, folders: dict[str, str], stack: ExitStack
) -> dict[str, str | None]:
    """The id of each variant's summary run. All close when `stack` does."""
    tags = {"kind": "variant", "study": study.name} | ({"mlflow.parentRunId": group.run_id} if group.run_id else {})
    summaries = {}
    for variant in study.variants:
        params = {key: value for key, value in variant.config.outcome_settings().items() if key != "seed"}
        folder, own_tags = group.folder / folders[variant.name], tags | {"variant": variant.name}
        summaries[variant.name] = stack.enter_context(
            store.parent_run(folder, study.experiment, variant.label, params, own_tags)
        )
    return summaries


def record(store: Store, report: Report, summaries: dict[str, str | None]) -> None:
    with tolerating_outage("record the variants' means"):
        for outcome in report.outcomes:
            if (run_id := summaries[outcome.variant.name]) and outcome.finished:
                _record_means(store, run_id, report, outcome)
            elif run_id:
                store.set_state(run_id, "failed", next(iter(outcome.failed.values())))
                store.client.set_terminated(run_id, "FAILED", store.client.get_run(run_id).info.start_time)


def _record_means(store: Store, run_id: str, report: Report, outcome: Outcome) -> None:
    """At the step of its seeds' last task, and lasting as long as one of them did on average."""
    first, run = next(iter(outcome.finished.values())), store.client.get_run(run_id)
    estimates = {name: found for name in results.metrics(first) if (found := outcome.estimate(name))}
    values = {name: found.mean for name, found in estimates.items()} | {"n": len(outcome.finished)}
    for name in estimates.keys() & report.study.metrics:
        store.client.set_tag(run_id, f"verdict.{name}", report.verdict(outcome, name))
        if (margin := estimates[name].margin) is not None:
            values[f"{name}_margin"] = margin
    if run.data.metrics != values:
        # MLflow shows the value at the highest step, and release 0.1 may have used a higher one.
        earlier = [metric.step for metric in store.client.get_metric_history(run_id, "n")]
        store.log_metrics(run_id, values, step=max([len(first["scores"]["label_free"]["matrix"]), *earlier]))
    store.describe(
        run_id,
        f"Means over {len(outcome.finished)} seed(s) after the last task. Its duration is that of an average seed.",
    )
    store.client.set_terminated(run_id, "FINISHED", run.info.start_time + round(1000 * values["seconds"]))
