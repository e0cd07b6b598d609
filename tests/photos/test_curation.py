import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from fbcc import BadInput, ContinualClusterer
from fbcc.clustering.gaussians import PooledGaussians
from fbcc.model import history
from tests.planted import picture, points, write_pictures
from tests.support import frozen_teacher


def pictures(kinds, seeds=range(20)):
    return [picture(kind, seed) for kind in kinds for seed in seeds]


def by_kind(clusterer, kinds):
    return clusterer.predict(points(kinds, 1, seed=9)).tolist()


@pytest.fixture
def model():
    return ContinualClusterer(preset="embeddings").partial_fit(points([0, 1, 2, 3]), n_clusters=4)


def test_names_and_merges_survive_a_save_and_later_tasks(model, tmp_path):
    a, b, c, d = by_kind(model, [0, 1, 2, 3])
    model.name(b, "Pears").merge(a, "pears").drop(d).save(tmp_path)
    later = ContinualClusterer.load(tmp_path).partial_fit(points([1, 2, 5], seed=1))
    assert by_kind(later, [0, 1, 2, 5]) == [a, a, c, 4]
    assert later.names_ == {a: "Pears", c: None, 4: None}
    assert {each["cluster"]: each["images"] for each in later.info()["clusters"]} == {a: 60, c: 40, 4: 20}
    assert [each["verb"] for each in later.info()["history"]] == ["learn", "name", "merge", "drop", "learn"]


def test_a_merged_clusters_probability_is_about_the_sum_of_its_halves(model):
    a, b = by_kind(model, [0, 1])
    between = (np.eye(16)[0] + np.eye(16)[1])[None]
    assert model.merge(a, b).predict_proba(between).max() > 0.99 and model.predict(between) == [a]


STEPS = {
    "name": lambda model, step: model.name(int(model.classes_[0]), f"name {step}"),
    "merge": lambda model, step: model.merge(*model.classes_[:-3:-1]),
    "drop": lambda model, step: model.drop(model.classes_[0]),
    "correct": lambda model, step: model.correct(points([12 + step], 2), [f"missed {step}"] * 2),
    "learn": lambda model, step: model.partial_fit(points([0, 4 + step], seed=step)),
    "split": lambda model, step: model.split(max(model.info()["clusters"], key=lambda each: each["images"])["cluster"]),
    "regroup": lambda model, step: model.regroup(),
}


@given(st.lists(st.sampled_from(list(STEPS)), min_size=1, max_size=3))
def test_any_changes_are_undone_exactly_and_no_number_is_given_out_twice(tmp_path_factory, verbs):
    model, probes = ContinualClusterer(4, "embeddings").fit(points([0, 1, 2, 3])), points(list(range(16)), 1)
    model.n_clusters, folder, states, numbers = "auto", tmp_path_factory.mktemp("model"), [], set()
    for step, verb in enumerate(verbs):
        states.append((model.info()["clusters"], model.predict_proba(probes)))
        numbers |= set(STEPS[verb](model, step).classes_)
    for clusters, probabilities in reversed(states):
        model.save(folder)
        model = ContinualClusterer.load(folder).undo()
        assert model.info()["clusters"] == clusters and (model.predict_proba(probes) == probabilities).all()
    with pytest.raises(BadInput, match="nothing to undo"):
        model.undo()
    assert model.partial_fit(points([9]), n_clusters=1).classes_[-1] > max(numbers)
    model.undo().save(folder)
    assert len(list(folder.glob("*.safetensors"))) == 1


def test_history_holds_no_frozen_teacher_and_only_so_many_trained_ones(weights_file, tmp_path, monkeypatch):
    settings = {"teacher": {"arch": "test_resnet", "pretrained": str(weights_file), "input_size": 32}, "data.size": 24}
    frozen = ContinualClusterer(2, settings=settings).fit(pictures([0, 1])).partial_fit(pictures([2, 3]))
    frozen.name(0, "a").merge(1, 2)
    held = [list(each.before.tensors) for each in frozen.model_.history[1:]]
    assert held[1:] == [[], []] and held[0] and all(name.startswith("assigner.") for name in held[0])

    monkeypatch.setattr(history, "MIN_UNDO_BYTES", 0)
    trained, images = ContinualClusterer(2, "digits", {"train.epochs": 1}), pictures([0, 1])
    for task in range(1, 5):
        before = trained.partial_fit(images[task:]).predict_proba(images)
    trained.partial_fit(images).save(tmp_path)
    assert 1 <= len(list(tmp_path.glob("undo-*"))) <= 2
    assert (ContinualClusterer.load(tmp_path).undo().predict_proba(images) == before).all()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda model: model.name(9, "x"), "no cluster 9"),
        (lambda model: model.name("peers", "x"), "Did you mean Pears"),
        (lambda model: model.name(1, " PEARS"), "already called 'Pears'"),
        (lambda model: model.name(1, "Cluster 3"), "stands for the cluster"),
        (lambda model: model.name(1, "a\nb"), "line break"),
        (lambda model: model.name(1, "Unfamiliar"), "in no cluster"),
        (lambda model: model.correct(points([5], 1), ["UNFAMILIAR"]), "in no cluster"),
        (lambda model: model.merge(0, "Pears"), "two different"),
        (lambda model: model.merge(), "two different"),
        (lambda model: model.merge(1, 2, 7), "no cluster 7"),
        (lambda model: model.drop(0, 1, 2, 3), "leave at least one"),
        (lambda model: model.correct(points([5], 2), ["x", "cluster 8"]), "image 1: .*no cluster"),
        (lambda model: model.correct(points([5], 2), ["x"]), "for each of the 2"),
    ],
)
def test_a_refused_change_changes_nothing(model, change, cause):
    before = model.name(0, "Pears").info()
    with pytest.raises(BadInput, match=cause):
        change(model)
    assert model.info() == before


def test_a_correction_makes_a_missed_cluster_that_later_images_join(model):
    known = by_kind(model, [0, 1, 2, 3])
    model.correct(points([7], 3), ["plums"] * 3)
    assert model.names_[4] == "plums" and by_kind(model, [0, 1, 2, 3, 7]) == [*known, 4]
    model.partial_fit(points([7, 8], seed=2))
    assert by_kind(model, [0, 1, 2, 3, 7, 8]) == [*known, 4, 5]
    assert model.evaluate(points([7], 40, seed=5))["unfamiliar"] < 0.3


def test_a_correction_parts_two_kinds_that_shared_a_cluster():
    model = ContinualClusterer(1, "embeddings").fit(points([0, 1])).correct(points([1], 3, seed=1), ["b"] * 3)
    assert model.predict(points([0, 1], seed=2)).tolist() == [0] * 20 + [1] * 20


@pytest.mark.parametrize("assignment", ["experts", "carried"])
def test_corrections_to_a_trained_teacher_outlast_its_next_task(assignment, tmp_path):
    model = ContinualClusterer(2, "digits", {"train.epochs": 5, "method.assignment": assignment}).fit(pictures([0, 1]))
    model.correct(pictures([4, 5], range(4)), ["four"] * 4 + ["five"] * 4).partial_fit(pictures([2, 3])).save(tmp_path)
    found = ContinualClusterer.load(tmp_path).predict(pictures([4, 5, 0, 1, 2, 3], [50]))
    assert found[:2].tolist() == [2, 3] and len(set(found)) == 6


def test_a_correction_is_numbered_like_any_part_and_only_its_own_expert_holds_it():
    clusterer = ContinualClusterer(2, "digits", {"method.name": "pixels"}).fit(pictures([0, 1]))
    clusterer.correct(pictures([4], range(3)), ["four"] * 3).partial_fit(pictures([2, 3]))
    model = clusterer.model_
    assert [(part.task, part.is_correction) for part in model.assigner.parts] == [
        *[(1, False)] * 2,
        (1, True),
        *[(2, False)] * 2,
    ]
    assert [cluster.parts for cluster in model.table.clusters] == [(0,), (1,), (2,), (3,), (4,)]
    assert [len(expert.radii) for expert in model.assigner.experts] == [3, 2]
    clusterer.correct(pictures([5], range(3)), ["five"] * 3)
    assert clusterer.predict(pictures([4, 5], [1])).tolist() == [2, 5]


def test_naming_a_cluster_neither_copies_the_backbone_nor_rewrites_a_tensor(weights_file, tmp_path):
    settings = frozen_teacher(weights_file) | {"data.size": 24}
    ContinualClusterer(2, settings=settings).fit(pictures([0, 1])).partial_fit(pictures([2, 3])).save(tmp_path)
    written = {file.name: file.stat().st_ino for file in tmp_path.glob("*.safetensors")}
    clusterer = ContinualClusterer.load(tmp_path)
    backbone = clusterer.model_.backbone
    clusterer.name(0, "a").save(tmp_path)
    assert clusterer.model_.backbone is backbone
    assert {file.name: file.stat().st_ino for file in tmp_path.glob("*.safetensors")} == written
    assert sorted(name.partition("-")[0] for name in written) == ["backbone", "undo", "weights"]


def test_an_assigner_that_cannot_be_corrected_says_so():
    model = ContinualClusterer(2, "digits", {"train.epochs": 1, "method.assignment": "heads"}).fit(pictures([0, 1]))
    with pytest.raises(BadInput, match="assigns by heads"):
        model.correct(pictures([2], [0]), ["x"])


def test_a_supervised_model_learns_on_after_a_merge():
    model = ContinualClusterer(preset="digits", settings={"method.name": "icarl", "train.epochs": 20})
    model.fit(pictures([0, 1]), np.repeat(["a", "b"], 20)).merge("a", "b")
    model.partial_fit(pictures([2, 3]), np.repeat(["c", "d"], 20))
    assert model.predict(pictures(range(4), [50])).tolist() == ["a", "a", "c", "d"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("path,name\n{0},Äpfel\n{1},Äpfel\n", "utf-8"),
        ("path,name\r\n{0},Äpfel\r\n{1},äpfel\r\n,\r\n", "utf-8-sig"),
        ("Name ;x;PATH\r\nÄpfel;1,5;{0}\r\nÄpfel;;{1}\r\n;;{1}\r\n", "cp1252"),
        ('sep=\t\npath\tname\n"{0}"\tÄpfel\n{1} \t Äpfel', "utf-16"),
        ("path,name\r{0},Äpfel\r{1},Äpfel\r", "utf-8"),
    ],
)
def test_corrections_come_from_any_spreadsheet(text, encoding, tmp_path):
    model = ContinualClusterer(2, "digits", {"method.name": "pixels"}).fit(pictures([0, 1]))
    write_pictures(tmp_path / "café", [4], 2)
    (tmp_path / "fixes.csv").write_bytes(text.format("café/4-000.png", "café\\4-001.png").encode(encoding))
    assert model.correct(tmp_path / "fixes.csv").info()["clusters"][2:] == [
        {"cluster": 2, "name": "Äpfel", "images": 2, "task": 1}
    ]


def test_every_row_that_cannot_be_used_is_named(tmp_path):
    model = ContinualClusterer(2, "digits", {"method.name": "pixels"}).fit(pictures([0, 1]))
    write_pictures(tmp_path, [4], 2)
    (tmp_path / "broken.png").write_text("x")
    rows = ["path,name", "4-000.png,a", "", "gone.png,a", "broken.png,a", "4-001.png,cluster 17", "4-000.png,b"]
    (tmp_path / "fixes.csv").write_text("\n".join(rows))
    with pytest.raises(BadInput) as refusal:
        model.correct(tmp_path / "fixes.csv")
    assert [line.split()[1] for line in str(refusal.value).splitlines()[1:]] == ["4", "5", "6", "7"]
    (tmp_path / "fixes.csv").write_text("file,label\n")
    with pytest.raises(BadInput, match="columns path and name"):
        model.correct(tmp_path / "fixes.csv")


def test_digits_are_a_name_wherever_a_name_is_given(model):
    model.correct(points([5, 6], 1), ["1", "2024"]).correct(points([7], 1), [1])
    assert by_kind(model, [5, 6, 7]) == [4, 5, 1] and model.names_[4] == "1"
    with pytest.raises(BadInput, match="1 is the name of cluster 4, and the number of another"):
        model.drop("1")
    assert list(model.drop("2024", "2", 1).names_) == [0, 3, 4]


def test_a_correction_counts_once_and_a_repeat_brings_no_old_name_back(model):
    rows = points([7], 3)
    model.correct(rows[:2], ["plum"] * 2).name("plum", "damson").correct(points([0], 1, seed=3), ["damson"])
    before = model.info()
    assert model.correct(rows[:2], ["Plum"] * 2).info() == before and before["clusters"][4]["images"] == 3
    assert model.drop("damson").correct(rows, ["plum"] * 3).names_[5] == "plum"


def test_a_kind_that_was_corrected_into_a_cluster_stays_there_when_more_of_it_is_learned(model):
    (apple,) = by_kind(model, [0])
    model.correct(points([7], 10), [apple] * 10)
    for seed in (1, 2):
        assert by_kind(model.partial_fit(points([0, 7], seed=seed)), [0, 7]) == [apple, apple]


def test_one_correction_does_not_draw_a_known_kind_out_of_its_cluster(model):
    apple, pear = by_kind(model, [0, 1])
    model.correct(points([1], 1, seed=4), [apple]).partial_fit(points([1], seed=5))
    assert {cluster["cluster"]: cluster["images"] for cluster in model.info()["clusters"]}[pear] == 40


def test_only_the_rows_that_a_user_changed_in_a_table_of_predictions_are_learned(model, cli, tmp_path):
    folder, rows, table = tmp_path / "m", tmp_path / "rows.npy", tmp_path / "table.csv"
    for number, name in enumerate("abcd"):
        model.name(number, name)
    model.save(folder)
    np.save(rows, points([0, 1, 2, 3, 9], 5, seed=1))
    cli.run("predict", folder, rows, "--out", table)
    edited = pd.read_csv(table)
    edited.loc[0, "name"] = "plum"
    edited.to_csv(table, index=False)
    assert "has changed since fbcc wrote it" in cli.run("predict", folder, rows, "--out", table, status=2).stderr

    model.name("a", "renamed since").save(folder)
    about = cli.json("model", "correct", folder, table, "--embeddings", rows)
    assert about["history"][-1]["detail"] == "1 image, which made 1 new cluster; no remembered image changed cluster"
    assert ContinualClusterer.load(folder).evaluate(points([9], seed=2))["unfamiliar"] == 1


def test_scikit_learns_tools():
    X, y = points([0, 1, 2]), np.repeat(["a", "b", "c"], 20)
    model = ContinualClusterer(3, "embeddings")
    labels = model.fit_predict(pd.DataFrame(X))
    assert labels.tolist() == model.predict(X).tolist() and not hasattr(clone(model), "labels_")
    assert model.score(X, y) == 1 and model.score(X, np.roll(y, 5)) == 0.75
    fine = model.score(X)
    assert (
        set(model.merge(1, 0).labels_) == {1, 2} and model.score(X, y) == pytest.approx(2 / 3) and model.score(X) < fine
    )
    pipeline = make_pipeline(PCA(4), ContinualClusterer(3, "embeddings"))
    assert len(set(pipeline.fit_predict(X))) == 3 and cross_val_score(
        pipeline, X[::-1], y[::-1], cv=[(range(0, 60, 2), range(1, 60, 2))]
    ) == [1]
    assert make_pipeline(clone(model), PCA(2)).fit_transform(X).shape == (60, 2)


def test_left_out_distances_are_those_of_a_fit_without_the_image():
    features, own = torch.tensor(points([0, 1], 6), dtype=torch.float32), torch.arange(12) // 6
    density = PooledGaussians(16, 1.0)
    density.grow(2)
    density.add(features, own, [0, 1])
    means = torch.stack([features[1:6].mean(dim=0), features[6:].mean(dim=0)])
    offsets = features[1:] - means[own[1:]]
    inverse = (offsets.T @ offsets / 12 + density.ridge * torch.eye(16)).inverse()
    expected = [float(each @ inverse @ each) for each in features[0] - means]
    assert density.leave_one_out_distances(density.distances(features), own)[0].tolist() == pytest.approx(
        expected, rel=1e-3
    )
