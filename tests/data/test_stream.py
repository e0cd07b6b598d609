import gzip
import pickle
import shutil

import numpy as np
import pytest
from torchvision import datasets

from fbcc.basics.errors import BadInput
from fbcc.data.cutting import load_stream
from fbcc.data.settings import DataSettings
from tests.planted import picture, write_pictures


@pytest.fixture
def load(tmp_path):
    return lambda **settings: load_stream(DataSettings(**settings), tmp_path / "cache")


def classes(stream):
    return [sorted(set(task.scored.labels.tolist())) for task in stream.tasks]


@pytest.mark.parametrize(
    ("tasks", "expected"),
    [
        (3, [[0, 1, 2, 3], [4, 5, 6], [7, 8, 9]]),
        ([1, 3], [[0], [1, 2, 3]]),
        ([[9, 0], ["4"]], [[0, 9], [4]]),
    ],
)
def test_tasks(load, tasks, expected):
    stream = load(tasks=tasks)
    assert classes(stream) == expected
    assert [task.clusters for task in stream.tasks] == [len(group) for group in expected]


def test_shuffled_class_order_follows_its_seed(load):
    first, again, other = (classes(load(class_order="shuffled", seed=seed)) for seed in (1, 1, 2))
    assert first == again != other
    assert sorted(label for group in first for label in group) == list(range(10))


def test_holdout_and_reserve_share_no_image_and_lose_none(load):
    def rows(images):
        return [image.tobytes() for image in images]

    for merged, task in zip(load().tasks, load(holdout=0.2, reserve=0.5).tasks, strict=True):
        assert merged.scored.inputs is merged.inputs
        assert sorted(rows(task.inputs) + rows(task.scored.inputs) + rows(task.reserved.inputs)) == sorted(
            rows(merged.inputs)
        )
        assert len(task.scored.inputs) == pytest.approx(0.1 * len(merged.inputs), abs=2)


def test_imbalance_rises_from_a_tenth_to_all(load):
    kept = [len(a.inputs) / len(b.inputs) for a, b in zip(load(imbalanced=True).tasks, load().tasks, strict=True)]
    assert kept == pytest.approx([0.1, 0.325, 0.55, 0.775, 1], abs=0.07)


@pytest.mark.parametrize("levels", [[""], ["train", "test"], ["Train", "val"]])
@pytest.mark.parametrize("archive", [None, "zip", "xztar"])
def test_class_folders(load, tmp_path, levels, archive):
    root = tmp_path / "set" / "wrapper"
    for number, level in enumerate(levels):
        for kind, name in enumerate(["2", "10", "猫 cat"]):
            write_pictures(root / level / name / "nested", [kind], count=3, first_seed=3 * number)
    path = shutil.make_archive(tmp_path / "packed", archive, root.parent) if archive else root
    stream = load(name="folder", path=path, tasks=[["猫 cat"], ["2", "10"]], size=24)
    assert [len(task.inputs) for task in stream.tasks] == [3, 6]
    assert any((image.transpose(1, 2, 0) == np.asarray(picture(2, 0))).all() for image in stream.tasks[0].inputs)


def test_tiny_imagenet_layout(load, tmp_path):
    root = tmp_path / "tiny-imagenet-200"
    for kind, name in enumerate(["n01", "n02"]):
        write_pictures(root / "train" / name / "images", [kind], count=4)
        (root / "train" / name / f"{name}_boxes.txt").write_text("")
    write_pictures(root / "val" / "images", [0, 1], count=1, first_seed=100)
    write_pictures(root / "test" / "images", [5], count=2)
    (root / "val" / "val_annotations.txt").write_text("1-100.png\tn02\t0\t0\t9\t9\n0-100.png\tn01\t0\t0\t9\t9\n")
    (task,) = load(name="tiny-imagenet", path=root, tasks=1, holdout="test").tasks
    assert task.inputs.shape == (8, 3, 64, 64)
    assert task.scored.labels.tolist() == [1, 0]


def test_fashion_mnist_idx_files(load, tmp_path):
    for part, count in (("train", 40), ("t10k", 20)):
        labels = np.arange(count, dtype=np.uint8) % 10
        for name, array in (
            ("labels-idx1", labels),
            ("images-idx3", labels[:, None, None].repeat(28, 1).repeat(28, 2)),
        ):
            header = np.array([0x800 + array.ndim, *array.shape], ">u4").tobytes()
            (tmp_path / f"{part}-{name}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))
    task = load(name="fashion-mnist", path=tmp_path, train_on_test=True).tasks[2]
    assert task.inputs.shape == (12, 1, 28, 28)
    assert task.inputs[:, 0, 0, 0].tolist() == task.scored.labels.tolist() == [4, 5] * 6


def test_cifar_batches_open_only_if_they_match_their_checksums(load, tmp_path, monkeypatch):
    folder = tmp_path / datasets.CIFAR10.base_folder
    folder.mkdir()
    for name, _ in datasets.CIFAR10.train_list + datasets.CIFAR10.test_list:
        red = np.repeat(np.array([[200, 0, 0]] * 10, np.uint8), 1024, axis=1)
        (folder / name).write_bytes(pickle.dumps({"data": red, "labels": list(range(10))}))
    (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": list("abcdefghij")}))
    with pytest.raises(BadInput, match="not an intact copy"):
        load(name="cifar10", path=tmp_path)
    monkeypatch.setattr(datasets.cifar, "check_integrity", lambda *args: True)
    task = load(name="cifar10", path=folder, tasks=[["a", "j"]], train_on_test=True).tasks[0]
    assert task.inputs.shape == (12, 3, 32, 32) and task.inputs[0, :, 5, 5].tolist() == [200, 0, 0]


def test_fingerprint_follows_pixels_not_place(load, tmp_path):
    def fingerprint(folder):
        return load(name="folder", path=[folder], clusters=2).fingerprint

    here = write_pictures(tmp_path / "here", [0, 1], count=3)
    before = fingerprint(here)
    assert fingerprint(shutil.copytree(here, tmp_path / "there")) == before
    picture(3, 0).save(here / "0-000.png")
    assert fingerprint(here) != before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tasks": 11}, "more than the data's 10 classes"),
        ({"tasks": [6, 6]}, "needs more than"),
        ({"tasks": [[1], [1]]}, "twice"),
        ({"holdout": "test"}, "no test split"),
        ({"per_class": 2, "holdout": 0.1}, "too few images to score"),
        ({"name": "cifar10", "path": "/no/such/place"}, "does not exist"),
        ({"name": "cifar10", "path": __file__}, "neither a folder nor an intact archive"),
        ({"name": "tiny-imagenet"}, "set data.path"),
    ],
)
def test_refusals(load, settings, message):
    with pytest.raises(BadInput, match=message):
        load(**settings)
