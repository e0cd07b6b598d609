"""A study's own runs in MLflow. Variants carry the same names as single runs do, so that Compare lines them up."""

from contextlib import ExitStack
from pathlib import Path

from fbcc.runs.group import Group
from fbcc.tracking.store import Store, tolerating_outage
from fbcc.training import results

from . import formats
from .report import Report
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
            store.parent_run(folder, study.experiment, variant.name, params, own_tags)
        )
    return summaries


def record(store: Store, report: Report, folder: Path, parent: str, summaries: dict[str, str | None]) -> None:
    with tolerating_outage("record the study's report"):
        for name in formats.FILES:
            store.client.log_text(parent, (folder / name).read_text(encoding="utf-8"), name)
        for outcome in report.outcomes:
            if not (run_id := summaries[outcome.variant.name]):
                continue
            if not outcome.finished:
                store.set_state(run_id, "failed", next(iter(outcome.failed.values())))
                continue
            names = results.metrics(next(iter(outcome.finished.values())))
            estimates = {name: found for name in names if (found := outcome.estimate(name))}
            values = {name: found.mean for name, found in estimates.items()} | {"n": len(outcome.finished)}
            for name in estimates.keys() & report.study.metrics:
                store.client.set_tag(run_id, f"verdict.{name}", report.verdict(outcome, name))
                if (margin := estimates[name].margin) is not None:
                    values[f"{name}_margin"] = margin
            if store.client.get_run(run_id).data.metrics != values:
                store.log_metrics(run_id, values, step=len(outcome.finished))
