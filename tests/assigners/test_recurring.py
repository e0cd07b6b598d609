"""Batches whose kinds may be known ones."""

import csv
import io
from collections import Counter

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

import fbcc
from fbcc import BadInput, ContinualClusterer
from fbcc.clustering import calibration
from fbcc.data.settings import DataSettings
from fbcc.data.stream import Sample
from fbcc.data.task_allocation import allocate_to_tasks
from fbcc.evaluation.label_free import agreement
from fbcc.evaluation.metrics import mark_correct
from fbcc.model.prediction import predict_inputs
from fbcc.training.summary import summarise
from tests.methods.test_contract import stopped_and_resumed, untimed
from tests.support import train

KINDS = np.random.default_rng(0).normal(size=(12, 64)) + 0.5


def batch(sizes, seed=0):
    """Embeddings of the kinds in `sizes`, and their labels."""
    labels = np.repeat(list(sizes), list(sizes.values()))
    return KINDS[labels] + 0.7 * np.random.default_rng(seed).normal(size=(len(labels), 64)), labels


def learned(*batches, **settings):
    model = ContinualClusterer(preset="embeddings", settings=settings)
    for seed, sizes in enumerate(batches):
        model.partial_fit(batch(sizes, seed)[0])
    return model


def test_known_kinds_join_and_sharpen_their_clusters_and_new_ones_get_the_next_numbers():
    model, (unseen, labels) = learned({0: 60, 1: 15}), batch(dict.fromkeys(range(4), 20), 9)
    before = model.predict(unseen[:40])
    model.partial_fit(batch({1: 50, 2: 12, 3: 40}, 1)[0])
    assert model.clusters_per_task_ == [2, 2] and model.classes_.tolist() == [0, 1, 2, 3]
    assert model.predict(unseen[:40]).tolist() == before.tolist() and mark_correct(model.predict(unseen), labels).all()
    assert sorted(each.images for each in model.model_.table.clusters) == [12, 40, 60, 65]


@pytest.mark.parametrize(
    ("batches", "new"),
    [
        ([{0: 80}], [1]),
        ([{0: 30, 1: 30}, {0: 20, 1: 20}], [2, 0]),
        ([{0: 30, 1: 30}, {0: 1}, {5: 1}, {6: 2}], [2, 0, 0, 0]),
        ([{0: 1}], [1]),
    ],
    ids=["one kind", "nothing new", "a handful", "one image"],
)
def test_odd_batches_are_ordinary(batches, new):
    model = learned(*batches)
    assert model.clusters_per_task_ == new and np.isfinite(model.predict_proba(KINDS)).all()


def test_a_given_number_of_new_kinds_a_count_of_all_and_fineness():
    again = batch({1: 30, 2: 30, 3: 30}, 5)[0]
    found = [
        learned({0: 30, 1: 30}).partial_fit(again, **counts).clusters_per_task_[1]
        for counts in ({"n_new": 0}, {"n_new": 1}, {"n_new": 7}, {"n_clusters": 3})
    ]
    assert found == [0, 1, 7, 3]
    assert learned({0: 30, 1: 30, 2: 30}, **{"clustering.fineness": 0.05}).clusters_per_task_ == [1]


@pytest.mark.parametrize("copies", [1, 4])
def test_one_unseen_image_in_twenty_is_unfamiliar_even_after_a_fit_on_near_duplicates(copies):
    rows = np.repeat(batch(dict.fromkeys(range(6), 25))[0], copies, axis=0)
    model = (
        ContinualClusterer(6, "embeddings").fit(rows + 0.01 * np.random.default_rng(1).normal(size=rows.shape)).model_
    )

    def flagged(kinds):
        return np.mean(
            [each.unfamiliar for each in predict_inputs(model, batch(dict.fromkeys(kinds, 200), 7)[0].astype("f4"))]
        )

    assert 0.02 < flagged(range(6)) < 0.09 and flagged([8, 9]) > 0.95


def test_the_temperature_undoes_overconfidence():
    torch.manual_seed(0)
    true = 2 * torch.randn(5000, 4)
    assert calibration.fit_temperature(4 * true, float(true.softmax(dim=1).amax(dim=1).mean())) == pytest.approx(4)


@pytest.mark.parametrize("assignment", ["experts", "carried"])
def test_a_teacher_that_trains_recognises_a_kind_too(assignment):
    digits = load_digits()

    def half(kinds, which):
        return np.concatenate([digits.images[digits.target == kind][which::2] for kind in kinds]) / 16

    model = ContinualClusterer(preset="digits", settings={"train.epochs": 6, "method.assignment": assignment})
    zero = Counter(model.partial_fit(half([0, 1], 0), n_clusters=2).predict(half([0], 1))).most_common(1)[0][0]
    model.partial_fit(half([0, 4, 7], 1))
    assert dict(model.model_.table.arrivals)[zero] == pytest.approx(89, abs=5)
    assert np.mean(model.predict(half([0], 0)) == zero) > 0.95 and np.mean(model.predict(half([4, 7], 0)) > 1) > 0.6


def test_classes_are_dealt_with_the_skew_and_the_chance_asked_for_and_no_image_twice():
    rows = [{label: 10_000 * label + np.arange(10_000) for label in range(task, task + 20)} for task in (0, 20, 40)]
    dealt = allocate_to_tasks(rows, DataSettings(recurring=0.5, skew=4))
    sizes = [Counter(task // 10_000) for task in dealt]
    assert [max(each.values()) / min(each.values()) for each in sizes] == pytest.approx([4] * 3, rel=0.01)
    assert 22 <= sum(len(each) - 20 for each in sizes) <= 38 and len(set(np.concatenate(dealt))) == sum(map(len, dealt))


def test_a_class_that_spans_tasks_is_right_only_if_it_has_one_cluster(tmp_path):
    embeddings, labels = batch(dict.fromkeys(range(6), 150))
    np.savez(tmp_path / "all.npz", embeddings=embeddings, labels=labels)
    settings = {
        "data": {
            "path": tmp_path / "all.npz",
            "tasks": 3,
            "holdout": 0.2,
            "recurring": 1,
            "skew": 2,
            "clusters": "auto",
        }
    }
    settings |= {"scale.workers": 0, "tracking.enabled": False}
    joined, apart = (
        fbcc.train("embeddings", settings | {"clustering.fineness": each}, workspace=tmp_path) for each in (1, 1e6)
    )
    assert (joined["clusters"], joined["scores"]["global"]["acc"], joined["scores"]["global"]["ari"]) == (6, 1, 1)
    assert apart["clusters"] > 6 and apart["scores"]["global"]["acc"] < 0.95


def test_a_stream_without_counts_resumes_exactly(tmp_path):
    words = ["data.recurring=1", "data.clusters=auto", "data.per_class=40"]
    history = train(tmp_path / "a", *words)
    assert untimed(stopped_and_resumed(tmp_path / "b", words)) == untimed(history)
    assert summarise(history)["clusters"] > 1


def test_without_labels_fewer_clusters_do_not_win_by_default():
    embeddings, labels = batch(dict.fromkeys(range(4), 40))
    splits = [0 * labels, labels // 2, labels, 2 * labels + np.arange(160) % 2]
    one, two, four, eight = (agreement([Sample(embeddings, None)], [split])[0].value for split in splits)
    assert (one, two, four) == pytest.approx(np.log([1, 2, 4]) / np.log(160), abs=1e-6) and eight < four


@pytest.mark.parametrize("array", [np.ones(5), np.zeros((5, 3)), np.full((5, 3), np.nan), np.array([[{}]])])
def test_what_is_not_embeddings_is_refused(array, tmp_path):
    np.save(tmp_path / "bad.npy", array)
    with pytest.raises(BadInput, match=r"bad\.npy|of zeros, or not finite"):
        ContinualClusterer().fit(tmp_path / "bad.npy")


@pytest.mark.slow
def test_learn_says_what_joined_what_is_new_and_what_was_too_rare(cli, tmp_path):
    np.save(tmp_path / "a.npy", batch({0: 40, 1: 40})[0])
    np.save(tmp_path / "b.npy", batch({1: 30, 2: 20}, 1)[0])
    np.save(tmp_path / "c.npy", batch({7: 1}, 1)[0])
    ContinualClusterer().fit(tmp_path / "a.npy").save(model := tmp_path / "model")
    second = cli.json("learn", model, tmp_path / "b.npy")
    assert (second["clusters"], second["sizes"], [each["images"] for each in second["joined"]]) == ([2], [20], [30])
    assert second["moved"] == []
    assert "too rare to place account for 1 image." in cli.run("learn", model, tmp_path / "c.npy").stdout
    rows = list(csv.DictReader(io.StringIO(cli.run("predict", model, tmp_path / "b.npy").stdout)))
    assert [(row["path"], row["cluster"]) for row in rows[-2:]] == [("48", "2"), ("49", "2")]

    assert len(cli.json("model", "split", model, 2, "--into", 3)["clusters"]) == 5
    assert "the memory can give from 3 to" in cli.run("model", "regroup", model, "--clusters", 1, status=2).stderr
    cli.run("model", "undo", model)
    assert "3 clusters became 2" in cli.run("model", "regroup", model, "--clusters", 2).stdout
