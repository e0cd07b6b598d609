"""Bringing MLflow up to date. `sync` sends only what is missing, so it may be repeated after any outage or kill."""

import math
from collections.abc import Iterator, Sequence

from mlflow.entities import Metric, Param, Run, RunTag

from fbcc import storage
from fbcc.basics.version import code_version
from fbcc.evaluation import results
from fbcc.reports.document import render_page, to_description
from fbcc.tracking import artifacts, views
from fbcc.tracking.record import INSPECTION_FILE, RUN_ID, RunRecord
from fbcc.tracking.store import DESCRIPTION, MOST_CHARACTERS, STATUS, Store, quote_as_code
from fbcc.training import checkpoints
from fbcc.training.events import EpochDone, Event, TaskDone
from fbcc.training.summary import summarise

EPOCH_MARK, TASK_MARK = "images_per_second", "seconds"
"""The last metric of each kind of event. Its latest step in MLflow says how far MLflow has got."""

TRACEBACK = "traceback.txt"
STEPS = (
    "In charts, a step of `loss/*` and `images_per_second` is an epoch, counted over all tasks. "
    "A step of any score, and of `parameters/*`, `stored/*` and `seconds`, is a task."
)


def sync(store: Store, record: RunRecord) -> str:
    """Make the one MLflow run of the record's folder agree with the record, and return its id."""
    run = store.find_run(record.folder) or _create_run(store, record)
    run_id, status = run.info.run_id, STATUS[record.state]
    # The status is sent last, so a run that has ended in MLflow has its history and its files.
    has_state = (run.data.tags.get("state"), run.info.status) == (record.state, status)
    history = record.history
    if history is None:
        history = [] if has_state else checkpoints.read_history(record.folder / "checkpoints")

    metrics = list(_list_new_metrics(run, record, history))
    # MLflow refuses a new value for a param, and a run may resume on other hardware.
    params = [Param(key, str(value)) for key, value in record.params.items() if key not in run.data.params]
    tags = [RunTag(key, text) for key, text in _list_tags(run, record, history) if run.data.tags.get(key) != text]
    if metrics:
        store.client.log_batch(run_id, metrics)
    if params or tags:
        store.client.log_batch(run_id, params=params, tags=tags)

    if record.state == "complete" and history and not has_state:
        artifacts.log_run_files(store, run_id, record, summarise(history)["scores"])
        if record.inspect:
            document = record.inspect(history)
            store.log_files(run_id, {INSPECTION_FILE: render_page(document)})
            store.describe(run_id, f"{to_description(document, INSPECTION_FILE)}\n\n{STEPS}")
        if record.tags.get("kind") in (None, "learn"):  # No search or study ranks it.
            views.save_ranking(store.client, store.client.get_run(run_id))
    if record.traceback and not has_state:
        store.client.log_text(run_id, storage.to_path(record.traceback).read_text(encoding="utf-8"), TRACEBACK)
    name = f"{record.name} (pruned)" if record.state == "pruned" else record.name
    if run.info.run_name != name:  # A study's variant can be renamed too.
        store.client.update_run(run_id, name=name)
    if record.state == "running" and run.info.status != status:
        store.client.update_run(run_id, status)
    elif record.state != "running" and not has_state:
        store.client.set_terminated(run_id, status)
    return run_id


def _create_run(store: Store, record: RunRecord) -> Run:
    run = store.create_run(record.experiment, record.name, record.tags, record.started)
    storage.write_record(record.folder / RUN_ID, {"run_id": run.info.run_id})
    return run


def _list_tags(run: Run, record: RunRecord, history: Sequence[Event]) -> Iterator[tuple[str, str]]:
    yield from record.tags.items()
    yield "state", record.state
    if record.reason:
        pointer = f"The artifact {TRACEBACK} has the traceback.\n\n" if record.traceback else ""
        yield DESCRIPTION, pointer + quote_as_code(record.reason)
    elif run.data.tags.get("state") not in ("running", record.state):
        yield DESCRIPTION, STEPS  # It takes the place of any earlier try's failure.
    if history:  # The run may have begun under an earlier release, or be sent long after it trained.
        yield "code.version", " ".join(dict.fromkeys(event.version for event in history))
    elif "code.version" not in run.data.tags:
        yield "code.version", code_version()
    if record.state == "complete" and history and (warnings := summarise(history)["warnings"]):
        yield "warnings", "; ".join(warnings)[:MOST_CHARACTERS]


def _list_new_metrics(run: Run, record: RunRecord, history: Sequence[Event]) -> Iterator[Metric]:
    """Yield the metrics that MLflow lacks. A loss's step counts the epochs of all tasks, and a score's is its task."""
    latest = {metric.key: metric for metric in run.data.to_proto().metrics}
    sent = {mark: latest[mark].step if mark in latest else 0 for mark in (EPOCH_MARK, TASK_MARK)}
    values = dict(run.data.metrics)
    epoch, task, timestamp = 0, sent[TASK_MARK], run.info.start_time
    for count, event in enumerate(history, 1):
        timestamp = max(run.info.start_time, int(event.at * 1000))  # A shared prefix was trained before the run began.
        if isinstance(event, EpochDone):
            epoch += 1
            if epoch > sent[EPOCH_MARK]:
                yield from (Metric(f"loss/{name}", loss, timestamp, epoch) for name, loss in event.losses.items())
                yield Metric(EPOCH_MARK, event.images / event.seconds, timestamp, epoch)
        elif event.task > sent[TASK_MARK]:
            task, scores = event.task, results.flatten_metrics(summarise(history[:count]))
            values |= scores
            yield from (Metric(name, value, timestamp, task) for name, value in scores.items())

    changed = {name: value for name, value in record.metrics.items() if values.get(name) != value}
    yield from (Metric(name, value, int(record.started * 1000), task) for name, value in changed.items())

    # A trial's early score could sort above every complete trial's, and NaN sorts last.
    has_ended_early = record.state in ("pruned", "failed") and record.tags.get("kind") == "trial"
    if has_ended_early and any(isinstance(event, TaskDone) for event in history):
        scored = results.flatten_metrics(summarise(history))
        live = [name for name in scored if results.is_score(name) and not math.isnan(values.get(name, 0))]
        yield from (Metric(name, math.nan, timestamp, task + 1) for name in live)
