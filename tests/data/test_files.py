"""Tables and files of features, as people have them."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from safetensors.numpy import save_file

import fbcc
from fbcc import BadInput, ContinualClusterer
from fbcc.data.cutting import load_stream
from fbcc.data.settings import DataSettings
from tests.planted import picture, points, write_pictures

LABELS = np.repeat(range(4), 20)
ROWS = points(range(4)).astype(np.float32)
IS_TEST = np.arange(80) % 4 == 0
LOCAL = {"scale.workers": 0, "tracking.enabled": False, "scoring.spectral": False}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cut(tmp_path):
    def cut(path="f.npz", **settings):
        return load_stream(DataSettings(name="folder", path=path, **settings), tmp_path / "cache").tasks

    return cut


WRITERS = {
    "f.npz": lambda: np.savez("f.npz", X=ROWS, y=LABELS[:, None].astype(float), is_test=IS_TEST),
    "splits.npz": lambda: np.savez(
        "splits.npz", x_train=ROWS[~IS_TEST], y_train=LABELS[~IS_TEST], x_test=ROWS[IS_TEST], y_test=LABELS[IS_TEST]
    ),
    "f.safetensors": lambda: save_file(
        {"dino": ROWS, "labels": np.eye(4)[LABELS], "is_test": IS_TEST}, "f.safetensors"
    ),
    "f.pt": lambda: torch.save(
        {"features": torch.tensor(ROWS), "labels": list(map(str, LABELS)), "is_test": torch.tensor(IS_TEST)}, "f.pt"
    ),
    "lists.parquet": lambda: pd.DataFrame(
        {"path": "gone.jpg", "embedding": list(ROWS), "Label": LABELS, "split": np.where(IS_TEST, "val", "Train")}
    ).to_parquet("lists.parquet"),
    "wide.parquet": lambda: (
        pd.DataFrame(ROWS)
        .rename(columns=str)
        .assign(label=LABELS.astype(float), is_test=IS_TEST)
        .to_parquet("wide.parquet")
    ),
}


@pytest.mark.parametrize("file", WRITERS)
def test_every_format_gives_the_same_stream_and_never_trains_on_its_test_split(cut, file):
    WRITERS[file]()
    first, second = cut(file, tasks=2)
    unit = ROWS / np.linalg.norm(ROWS, axis=1, keepdims=True)
    np.testing.assert_allclose(np.vstack([first.inputs, second.inputs]), unit[~IS_TEST], atol=1e-6)
    np.testing.assert_allclose(second.scored.inputs, unit[IS_TEST][10:], atol=1e-6)
    assert second.scored.labels.tolist() == [2] * 5 + [3] * 5


def test_a_share_is_held_out_of_the_training_split_unless_the_papers_protocol_is_asked_for(cut):
    WRITERS["f.npz"]()
    assert [(len(task.inputs), len(task.scored.inputs)) for task in cut(tasks=2, holdout=0.2)] == [(24, 6)] * 2
    assert [len(task.inputs) for task in cut(tasks=2, train_on_test=True)] == [40, 40]


@pytest.mark.parametrize(
    ("save", "file"), [(np.save, "f.npy"), (lambda file, rows: torch.save(torch.tensor(rows), file), "f.pt")]
)
def test_features_without_labels_need_only_a_count(cut, save, file):
    save(file, ROWS)
    with pytest.raises(BadInput, match=r"has no labels. Give data.clusters"):
        cut(file)
    for clusters in (4, "auto"):
        result = fbcc.train("embeddings", LOCAL | {"data.path": file, "data.clusters": clusters})
        assert result["clusters"] == 4 and list(result["scores"]) == ["label_free"]
    assert len(set(ContinualClusterer(4, "embeddings").fit_predict(file))) == 4


@pytest.mark.parametrize("missing", [-1, np.nan, "", "nan", b"-1"])
def test_unlabelled_rows_train_in_their_task_and_are_never_scored(cut, missing):
    labels = np.where(IS_TEST, missing, LABELS.astype(type(missing)))
    np.savez("f.npz", embeddings=ROWS, labels=labels, task=LABELS // 2)
    for holdout in (0, 0.2):
        tasks = cut(holdout=holdout)
        assert [(task.clusters, len(task.inputs)) for task in tasks] == [(2, 34 if holdout else 40)] * 2
        assert not any(IS_TEST[task.scored.ids.names].any() for task in tasks)
    assert [len(task.inputs) for task in cut(tasks=2)] == [30, 30]


def test_numbers_sort_as_numbers_and_a_class_that_is_absent_is_refused(cut):
    np.savez("f.npz", embeddings=points(range(12), 3), labels=np.repeat(np.arange(1.0, 13), 3))
    assert [sorted(set(task.scored.ids.classes)) for task in cut(tasks=[2, 1])] == [["1", "2"], ["3"]]
    with pytest.raises(BadInput, match="names the class '0', which the data lacks"):
        cut(tasks=[["0", "1"]])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"embeddings": ROWS, "labels": 0 * LABELS}, "only one class"),
        ({"embeddings": ROWS, "labels": LABELS.astype(object)}, r"`labels` in .* .astype\(str\)"),
        ({"embeddings": ROWS, "labels": LABELS / 3}, "which is no class"),
        ({"embeddings": ROWS, "labels": LABELS[1:]}, r"the shape \(79,\).* each of the 80 rows"),
        ({"embeddings": ROWS, "labels": LABELS, "split": LABELS}, "holds '2'. Each row must say train"),
        ({"embeddings": ROWS, "labels": LABELS, "task": ["01/02/2024"] * 80}, "order is unclear"),
        ({"embeddings": ROWS, "labels": LABELS, "task": ["January", "Feb 2024"] * 40}, "order is unclear"),
        ({"embeddings": ROWS.reshape(80, 2, 8), "labels": LABELS}, "pool that to one row"),
        ({"a": ROWS, "b": ROWS}, "has a, b. Call its features `embeddings`"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(cut, arrays, message):
    np.savez("f.npz", **arrays)
    with pytest.raises(BadInput, match=message) as refusal:
        cut(tasks=1)
    assert "pickle" not in str(refusal.value)


class Bomb:
    def __reduce__(self):
        return open, ("ran", "w")


def test_a_pytorch_file_runs_no_code(cut, tmp_path):
    torch.save({"embeddings": Bomb()}, "f.pt")
    with pytest.raises(BadInput, match="could run code") as refusal:
        cut("f.pt")
    assert not (tmp_path / "ran").exists() and "weights_only" not in str(refusal.value)


def test_features_that_are_too_wide_for_memory_are_refused():
    np.savez("f.npz", embeddings=np.random.default_rng(0).normal(size=(8, 400_000)), labels=np.arange(8) % 2)
    with pytest.raises(BadInput, match="400,000 wide are too wide"):
        fbcc.train("embeddings", LOCAL | {"data.path": "f.npz", "data.tasks": 1})


@pytest.mark.parametrize("method", ["fbcc", "frozen"])
def test_a_task_column_makes_the_stream_although_classes_recur(method):
    days = np.where(LABELS == 3, "day 10", np.resize(["day 9", "day 10"], 80))
    np.savez("f.npz", embeddings=ROWS, labels=LABELS, task=days)
    settings = LOCAL | {"data.path": "f.npz", "method.name": method, "name": "r", "train.epochs": 30}
    result = fbcc.train("features", settings)
    assert result["config"]["data"]["tasks"] == "column" and result["clusters"] == 4
    assert result["scores"]["global"]["matrix"] == [[1], [1, 1]]
    scored = fbcc.predictions("r")
    assert (days[scored.image] == "day " + (8 + scored.task).astype(str)).all()
    with pytest.raises(BadInput, match="here they recur"):
        fbcc.train("features", settings | {"method.name": "ceiling", "name": "s"})


@pytest.mark.parametrize("file", ["list.csv", "list.parquet"])
def test_a_table_of_paths(cut, tmp_path, file):
    write_pictures(tmp_path / "project/all", range(3), count=8)
    rows = [
        {
            "path": f"all/{kind}-{n:03d}.png",
            "label": [" cat", "=dog", None][kind],
            "task": 2020 + n % 2,
            "split": "test" if n > 5 else "train",
        }
        for kind in range(3)
        for n in range(8)
    ]
    table = pd.DataFrame(rows)
    (table.to_csv if file.endswith("csv") else table.to_parquet)(tmp_path / "project" / file, index=False)
    first, second = cut(f"project/{file}")
    assert (len(first.inputs), first.recurrence.new, second.recurrence.new) == (9, 2, 0)
    assert second.scored.ids.classes.tolist() == ["cat", "=dog"]
    assert second.scored.ids.names.tolist() == [str(tmp_path / f"project/all/{kind}-007.png") for kind in (0, 1)]


def test_a_table_of_paths_alone(cut, tmp_path):
    files = sorted(write_pictures(tmp_path / "all", range(2), count=3).iterdir())
    (tmp_path / "list.csv").write_text("\n".join(["path", *map(str, files)]))
    (task,) = cut("list.csv", clusters=2)
    assert task.scored.ids.names.tolist() == list(map(str, files))


def test_images_in_medmnists_layout(cut):
    def split(name, seeds):
        images = [np.asarray(picture(kind, seed, 28)) for kind in (0, 1) for seed in seeds]
        return {f"{name}_images": np.stack(images), f"{name}_labels": np.repeat([[0], [1]], len(seeds), axis=0)}

    np.savez("f.npz", **split("train", range(6)), **split("val", [6]), **split("test", [7]))
    (task,) = cut(tasks=1)
    assert task.inputs.shape == (12, 3, 28, 28) and task.scored.labels.tolist() == [0, 1, 0, 1]
    assert np.array_equal(task.inputs[7].transpose(1, 2, 0), picture(1, 1, 28))


def test_a_plug_in_may_give_features():
    fbcc.dataset("mine")(lambda path: (ROWS, LABELS))
    assert fbcc.train("embeddings", LOCAL | {"data.name": "mine", "data.tasks": 2})["scores"]["global"]["acc"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "shift", [lambda rows: (100 * rows + 128).astype(np.uint8), lambda rows: np.c_[rows, np.full(len(rows), 30)]]
)
def test_an_offset_does_not_matter_in_training_predicting_or_exporting(shift):
    rows, labels = shift(points(range(4), 60)), np.repeat(range(4), 60)
    np.savez("f.npz", embeddings=rows, labels=labels)
    result = fbcc.train("features", LOCAL | {"data.path": "f.npz", "data.tasks": 2})
    assert result["scores"]["global"]["acc"] == 1
    learned = ContinualClusterer(4, "features", {"train.epochs": 30}).fit("f.npz")
    for model in (ContinualClusterer.load(result["model"]), learned):
        clusters = model.predict(rows)
        assert len(set(zip(labels, clusters, strict=True))) == len(set(clusters)) == 4
        model.export("m.onnx")
        exported = onnxruntime.InferenceSession("m.onnx").run(["cluster"], {"embeddings": rows.astype(np.float32)})
        assert exported[0].tolist() == clusters.tolist()
