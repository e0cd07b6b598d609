"""Predictions are kept, so that a metric can be added to finished work."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import normalized_mutual_info_score

import fbcc
from fbcc import storage
from fbcc.config.reading import parse_overrides
from fbcc.evaluation import predictions
from fbcc.evaluation.transfer import backward_transfer
from fbcc.training import checkpoints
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
