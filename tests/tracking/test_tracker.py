import time
from dataclasses import replace

import fbcc
from fbcc.storage.workspace import Workspace
from fbcc.tracking.store import Store
from fbcc.tracking.tracker import Tracker
from fbcc.training.events import EpochDone
from tests.support import Cli, picture, tiny, train


def test_a_task_added_to_a_model_is_a_run_in_mlflow_and_in_the_workspace(tmp_path):
    images = [picture(kind, seed) for kind in (0, 1) for seed in range(12)]
    model = fbcc.ContinualClusterer(2, "digits", {"train.epochs": 3}, tmp_path).fit(images)
    assert not list(tmp_path.iterdir())
    model.set_params(preset=None, settings={"tracking.enabled": True, "name": "stripes"}).partial_fit(images[::-1])
    (run,) = (cli := Cli(tmp_path)).mlflow_runs()
    assert run.info.status == "FINISHED" and cli.mlflow.get_experiment(run.info.experiment_id).name == "stripes"
    steps = {
        name: [each.step for each in cli.mlflow.get_metric_history(run.info.run_id, name)] for name in run.data.metrics
    }
    assert (steps["loss/distillation"], steps["label_free/score"]) == ([1, 2, 3], [2])
    (row,) = fbcc.results(tmp_path).itertuples()
    assert row.run_id == run.info.run_id and fbcc.ContinualClusterer.load(row.model).clusters_per_task_ == [2, 2]


def test_a_history_that_is_told_again_is_stored_once(tmp_path):
    history, store = train(tmp_path / "run"), Store.of(Workspace(tmp_path))
    for told in (history[:4], [*history[:2], *history]):
        tracker = Tracker(store, "digits", tiny(), tmp_path / "run", {"mlflow.runName": "one"})
        for event in told:
            tracker(event)
        tracker.close("interrupted")
    found = store.client.get_metric_history(tracker.run_id, "loss/entropy")
    assert [each.value for each in found] == [
        event.losses["entropy"] for event in history if isinstance(event, EpochDone)
    ]


def test_metrics_carry_their_own_time_and_a_later_success_drops_the_failure(tmp_path):
    history, store = train(tmp_path / "run"), Store.of(Workspace(tmp_path))
    later = time.time() + 1000
    for ending in (("failed", "it broke"), ("complete",)):
        tracker = Tracker(store, "digits", tiny(), tmp_path / "run", {"mlflow.runName": "one"})
        for index, event in enumerate(history):
            tracker(replace(event, at=later + index))
        tracker.close(*ending)
        note = store.client.get_run(tracker.run_id).data.tags["mlflow.note.content"]
        assert ("it broke" in note, "is an epoch" in note) == (len(ending) == 2, len(ending) == 1)
    first, second, *_ = store.client.get_metric_history(tracker.run_id, "loss/entropy")
    assert (first.timestamp, second.timestamp) == (int(later * 1000), int((later + 1) * 1000))
