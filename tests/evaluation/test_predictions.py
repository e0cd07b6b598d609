"""Predictions are kept, so that a metric can be added to finished work."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import normalized_mutual_info_score

import fbcc
from fbcc import storage
from fbcc.config.reading import parse_overrides
from fbcc.evaluation import predictions
from fbcc.evaluation.folds import FOLDS
from fbcc.evaluation.metrics import mark_correct
from fbcc.evaluation.transfer import backward_transfer
from fbcc.runs.resampling import resample
from fbcc.training import checkpoints
from tests.planted import write_pictures
from tests.support import LOCAL, TINY, on_rows

pytestmark = pytest.mark.usefixtures("few_drift_probes")
IMAGES = st.lists(st.tuples(st.integers(0, 300), st.integers(0, 9)), min_size=1, max_size=40)


@given(st.lists(IMAGES, min_size=1, max_size=4))
def test_packing_keeps_every_pair_of_cluster_and_class(sets):
    found = predictions.unpack(predictions.pack([tuple(np.array(images).T) for images in sets]))
    assert [Counter(zip(*pair, strict=True)) for pair in found] == list(map(Counter, sets))


def test_the_size_does_not_grow_with_the_images():
    clusters, labels = np.random.default_rng(0).integers(10, size=(2, 1_000_000))
    assert len(predictions.pack([(clusters, labels)])) < 1000


def test_backward_transfer_compares_with_the_score_right_after_learning():
    assert backward_transfer([[0.9], [1.0, 0.6], [0.7, 0.7, 0.5]]) == pytest.approx((-0.2 + 0.1) / 2)
    assert backward_transfer([[0.9]]) is None


def settings(*words):
    return parse_overrides([*TINY, *LOCAL, *on_rows(), *words])


def test_a_metric_is_added_to_a_finished_study_without_training(tmp_path, monkeypatch):
    study = {"base": "digits", "name": "s", "seeds": 2, "variants": {"a": {}, "b": {"method.students": 2}}}
    fbcc.ablate(study, settings(), workspace=tmp_path)
    monkeypatch.setattr("fbcc.runs.run.Run.train", None)
    fbcc.metric("mutual")(lambda truth, found: normalized_mutual_info_score(truth, found))

    metrics = ["global/mutual", "global/nmi", "known/mutual", "known/nmi", "known/backward_transfer"]
    summary = fbcc.ablate(study | {"metrics": metrics}, settings(), workspace=tmp_path)
    for variant in summary["variants"]:
        means = {name: figures["mean"] for name, figures in variant["metrics"].items()}
        assert means["global/mutual"] == pytest.approx(means["global/nmi"])
        assert means["known/mutual"] == pytest.approx(means["known/nmi"])
        assert variant["metrics"]["known/backward_transfer"]["n"] == 2
    assert fbcc.results(tmp_path)["global/mutual"].notna().all()

    for run in tmp_path.glob("studies/s/b_*/seed-*"):  # As an earlier release left them.
        checkpoints.retire(run / "checkpoints")
        history = storage.read_record(run / "checkpoints/history.json")
        for event in history["history"]:
            for row in event.get("evaluation", {"rows": {}})["rows"].values():
                row.pop("predictions", None)
        storage.write_record(run / "checkpoints/history.json", history)
    fbcc.metric("later")(lambda truth, found: 0.5)
    summary = fbcc.ablate(study | {"metrics": "global/later"}, settings(), workspace=tmp_path)
    assert [variant["metrics"]["global/later"]["mean"] for variant in summary["variants"]] == [0.5, None]
    assert "cannot be computed for 2 of the runs, because their predictions are missing" in " ".join(summary["notes"])


def test_a_metric_that_fails_is_refused_before_training(tmp_path):
    fbcc.metric("broken")(lambda truth, found: truth.shape[1])
    with pytest.raises(fbcc.BadInput, match="the metric broken failed: IndexError"):
        fbcc.train("digits", settings(), workspace=tmp_path)
    assert not (tmp_path / "runs").exists()
    with pytest.raises(fbcc.BadInput, match="fbcc has a metric called nmi"):
        fbcc.metric("nmi")


def test_the_history_has_each_matrix_and_curve(tmp_path):
    fbcc.metric("half")(lambda truth, found: 0.5)
    result = fbcc.train({"base": "digits", "name": "r", "seed": 3}, settings(), workspace=tmp_path)
    history = fbcc.history(tmp_path)
    matrix = history[history.metric == "global"].pivot(index="task", columns="on_task", values="value")
    assert [row[row.notna()].tolist() for _, row in matrix.iterrows()] == result["scores"]["global"]["matrix"]
    curve = history[history.metric == "loss/contrastive"]
    assert list(zip(curve.task, curve.epoch, strict=True)) == [(task, n) for task in (1, 2, 3) for n in (1, 2)]
    assert history[history.metric == "known/half"].value.tolist() == [0.5] * 3
    assert set(zip(history.name, history.seed, strict=True)) == {("r", 3)}


@pytest.mark.parametrize("method", ["kmeans", "cc"])
def test_each_scored_image_has_the_cluster_that_the_model_predicts(tmp_path, method):
    for kind, name in enumerate(["cat", "dog", "eel", "=fox"]):
        write_pictures(tmp_path / "photos" / name, [kind])
    words = [
        "data.name=folder",
        f"data.path={tmp_path / 'photos'}",
        "data.tasks=2",
        "data.reserve=0.5",
        "data.holdout=0.5",
    ]
    given = parse_overrides([*TINY, *LOCAL, *words, f"method.name={method}", "name=r"])
    result = fbcc.train("digits", given, workspace=tmp_path / "runs")
    table = fbcc.predictions("r", workspace=tmp_path / "runs")
    assert list(table.columns) == ["run", "image", "task", "label", "cluster", "reserved"]
    assert table.groupby(["task", "reserved"]).size().tolist() == [6] * 4 and table.image.is_unique
    assert table.label.tolist() == [Path(image).parent.name for image in table.image]
    assert table.cluster.tolist() == fbcc.ContinualClusterer.load(result["model"]).predict(list(table.image)).tolist()


def test_a_metric_without_a_fold_is_that_of_the_other_images(tmp_path):
    fbcc.metric("mutual")(lambda truth, found: normalized_mutual_info_score(truth, found))
    given = settings("name=r", "method.name=kmeans", "data.per_class=null", "data.tasks=[5,5]")
    scores = fbcc.train("digits", given, workspace=tmp_path)["scores"]
    history, table = checkpoints.read_history(tmp_path / "runs/r/checkpoints"), fbcc.predictions("r", tmp_path)
    table["right"] = mark_correct(table.cluster.to_numpy(), table.label.to_numpy())
    others = [table[table.image % FOLDS != fold] for fold in range(FOLDS)]
    mutual = [normalized_mutual_info_score(rest.label, rest.cluster) for rest in others]
    expected = {"acc": [rest.groupby("task").right.mean().mean() for rest in others], "nmi": mutual, "mutual": mutual}
    for measure, values in expected.items():
        assert resample(history, f"global/{measure}", 0).without_folds == pytest.approx(values, abs=1e-6)
    for protocol, measure in (("global", "forgetting"), ("label_free", "score")):
        without_folds = resample(history, f"{protocol}/{measure}", 0).without_folds
        assert without_folds.std() > 0 and without_folds.mean() == pytest.approx(scores[protocol][measure], abs=0.002)
