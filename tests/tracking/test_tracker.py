import math
import shutil
import time
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import fbcc
from fbcc.tracking.record import RunRecord
from fbcc.tracking.sync import sync
from fbcc.training.events import EpochDone
from tests.planted import picture
from tests.support import train


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A finished run's folder, and its events."""
    folder = tmp_path_factory.mktemp("run")
    return folder, train(folder)


@pytest.fixture
def history(trained):
    return trained[1]


@pytest.fixture
def track(trained, store, tmp_path):
    """A function that makes one attempt at recording the same run, and returns the run's id."""
    shutil.copytree(trained[0] / "model", tmp_path / "model")
    (tmp_path / "config.yaml").write_text("seed: 0")

    def attempt(events, state, reason=None, **more):
        record = RunRecord(tmp_path, "digits", "one", {"seed": 0}, {"kind": "trial"}, state, reason, events)
        return sync(store, replace(record, **more))

    return attempt


def test_a_task_added_to_a_model_is_a_run_in_mlflow_and_in_the_workspace(store):
    images = [picture(kind, seed) for kind in (0, 1) for seed in range(12)]
    before = set(store.home.rglob("*"))
    model = fbcc.ContinualClusterer(2, "digits", {"train.epochs": 3}, store.home).fit(images)
    assert set(store.home.rglob("*")) == before
    model.set_params(preset=None, settings={"tracking.enabled": True, "name": "stripes"}).partial_fit(images[1:])
    (run,) = store.client.search_runs([store.client.get_experiment_by_name("stripes").experiment_id])
    assert run.info.status == "FINISHED"
    for name, steps in {"loss/distillation": [1, 2, 3], "label_free/score": [2]}.items():
        assert [metric.step for metric in store.client.get_metric_history(run.info.run_id, name)] == steps
    (row,) = fbcc.results(store.home).itertuples()
    assert row.run_id == run.info.run_id and fbcc.ContinualClusterer.load(row.model).clusters_per_task_ == [2, 2]


def test_a_history_that_is_sent_again_is_stored_once(store, track, history):
    track(history[:4], "interrupted")
    run_id = track(history, "interrupted")
    stored = [metric.value for metric in store.client.get_metric_history(run_id, "loss/entropy")]
    assert stored == [event.losses["entropy"] for event in history if isinstance(event, EpochDone)]


def test_a_run_that_is_recorded_again_keeps_one_table_of_its_scores(store, track, history, tmp_path):
    track(history, "complete")
    track(history, "running")
    run = store.client.get_run(track(history, "complete"))
    table = store.client.load_table(run.info.experiment_id, "scores.json", [run.info.run_id]).to_dict("split")
    assert table["columns"] == ["protocol", "after_task", "task", "score"]
    known = [row[1:] for row in table["data"] if row[0] == "known"]
    assert [row[:2] for row in known] == [[1, 1], [2, 1], [2, 2], [3, 1], [3, 2], [3, 3]]
    assert [row[2] for row in known[-3:]] == pytest.approx([run.data.metrics[f"known/task_{n}"] for n in (1, 2, 3)])


def test_metrics_carry_their_own_time(store, track, history):
    later = int(time.time()) + 1000
    run_id = track([replace(event, at=later + index) for index, event in enumerate(history)], "interrupted")
    first, second, *_ = store.client.get_metric_history(run_id, "loss/entropy")
    assert (first.timestamp, second.timestamp) == (later * 1000, (later + 1) * 1000)


def test_a_later_success_drops_the_failure_from_the_description(store, track, history):
    def description(run_id):
        return store.client.get_run(run_id).data.tags["mlflow.note.content"]

    assert description(track(history, "failed", "it broke")).strip() == "it broke"
    after_success = description(track(history, "complete"))
    assert "it broke" not in after_success and "is an epoch" in after_success


def describe_run(store, run_id):
    run = store.client.get_run(run_id)
    curves = {name: store.client.get_metric_history(run_id, name) for name in ("loss/entropy", "known/acc", "seconds")}
    points = {name: [(point.step, point.value) for point in curve] for name, curve in curves.items()}
    files = [file.path for file in store.client.list_artifacts(run_id)]
    return run.info.status, run.data.tags, run.data.params, run.data.metrics, points, files


ATTEMPTS = st.tuples(st.integers(0, 9), st.sampled_from(["running", "interrupted", "failed"]))


@settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])
@example([(9, "failed"), (3, "running")])
@given(st.lists(ATTEMPTS, min_size=1, max_size=3))
def test_whatever_was_sent_before_a_complete_run_looks_the_same(store, track, history, tmp_path, attempts):
    def complete_after(attempts):
        (tmp_path / "mlflow.json").unlink(missing_ok=True)
        for count, state in attempts:
            track(history[:count], state, "it broke" if state == "failed" else None, tags={})
        return describe_run(store, track(history, "complete", tags={}))

    assert complete_after(attempts) == complete_after([])


@pytest.mark.parametrize(("state", "reason"), [("running", None), ("pruned", "behind"), ("complete", None)])
def test_syncing_again_writes_nothing(store, track, history, state, reason):
    track(history, state, reason, metrics={"known/mine": 0.5})
    before = (store.home / "mlflow.db").read_bytes()
    track(history, state, reason, metrics={"known/mine": 0.5})
    assert (store.home / "mlflow.db").read_bytes() == before


def test_a_pruned_trials_scores_are_withdrawn_and_its_costs_stay(store, track, history):
    metrics = store.client.get_run(track(history[:3], "pruned", "behind")).data.metrics
    assert math.isnan(metrics["known/acc"]) and metrics["parameters/total"] > 0
