import logging
import shutil
import unicodedata
import zipfile
from pathlib import Path

import pytest

import fbcc
from fbcc import BadInput
from fbcc.data.cutting import load_stream
from fbcc.data.images.decoding import decode
from fbcc.data.images.finding import find_images
from fbcc.data.images.layouts import infer_classes
from fbcc.data.images.shape import Shape
from fbcc.data.settings import DataSettings
from tests.planted import picture, write_pictures

DECOMPOSED = unicodedata.normalize("NFD", "café")


def layout(root, folders):
    for folder in folders:
        write_pictures(root / folder, [0], count=1)
    (root / "README.txt").write_text("About.")
    return {name + "*" * is_test for name, is_test in infer_classes(find_images(root), root, "").values()}


@pytest.mark.parametrize(
    ("folders", "found"),
    [
        ("wrap/inner/a wrap/inner/b", "a b"),
        ("a", "a"),
        ("a/2020 a/2021 b/2020 b/2021", "a b"),
        ("Train/a Train/b Testing/a valid/b", "a b a* b*"),
        ("seg_train/seg_train/a seg_train/seg_train/b seg_test/seg_test/a seg_pred/seg_pred", "a b a*"),
        ("train bus test_tube", "train bus test_tube"),
        ("train/old bus/new", "train bus"),
        (f"train/{DECOMPOSED} train/Big_Cat test/Café test/big-cat", "café Big_Cat café* Big_Cat*"),
        ("train/A train/a test/A test/a", "A a A* a*"),
        ("a b #recycle/a $RECYCLE.BIN @Recycle .Trash-1000", "a b"),
    ],
)
def test_layouts(tmp_path, folders, found, caplog):
    with caplog.at_level(logging.INFO):
        assert layout(tmp_path, folders.split()) == set(found.split())
    assert f"{len(set(found.replace('*', '').split()))} class" in caplog.text


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        ("train/a train/b val/images", "val/images is in a test split"),
        ("train/a train/b val", "val/0-000.png is in no class folder"),
        ("train test", "in no class folder"),
        ("train/a train/b extra/a extra/b", "extra is for training or testing"),
    ],
)
def test_layouts_that_would_be_misread_are_refused(tmp_path, folders, cause):
    with pytest.raises(BadInput, match=cause):
        layout(tmp_path, folders.split())


def test_empty_and_dangling_classes_are_named(tmp_path, caplog):
    (tmp_path / "empty").mkdir()
    (tmp_path / "gone").symlink_to("../unmounted")
    assert layout(tmp_path, ["a", "b"]) == {"a", "b"}
    assert f"without images: {tmp_path}/empty" in caplog.text and f"is missing: {tmp_path}/gone" in caplog.text


@pytest.mark.parametrize(("score_copies", "scored"), [(False, 2), (True, 3)])
def test_copies_of_training_images_are_not_scored_as_held_out(tmp_path, caplog, score_copies, scored):
    for kind in (0, 1):
        write_pictures(tmp_path / "data/train" / str(kind), [kind], 4)
        write_pictures(tmp_path / "data/test" / str(kind), [kind], 3, first_seed=3)
    settings = DataSettings(name="folder", path=tmp_path / "data", tasks=1, holdout="test", score_copies=score_copies)
    assert load_stream(settings, tmp_path).tasks[0].scored.labels.tolist() == [0] * scored + [1] * scored
    assert "2 of the 6 held-out images are copies" in caplog.text


def test_identical_images_score_at_chance(tmp_path):
    for number in range(400):
        (folder := tmp_path / "data" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        picture(0, 0).save(folder / f"{number}.png")
    data = {"data.name": "folder", "data.path": tmp_path / "data", "data.tasks": 1, "method.name": "kmeans"}
    data["data.score_copies"] = True
    scores = fbcc.train("digits", data | {"scale.workers": 0, "tracking.enabled": False}, workspace=tmp_path)["scores"]
    assert {scores[name]["acc"] for name in ("spectral", "known", "global")} == {0.5}


def test_archives_lists_and_patterns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = sorted(write_pictures(Path("é/a"), [0], 2).iterdir())
    Path("é/list.txt").write_text('a\\0-000.png\r\n\r\n"é/a/0-001.png"\r\n', "utf-16")
    for name in ("é/list.txt", "é/a/*.png", "**/0-*"):
        assert find_images(Path(name)) == files
    assert find_images(*files, Path("é/list.txt")) == files
    with pytest.raises(BadInput, match="nothing matches"):
        find_images(Path("*.gif"))

    with zipfile.ZipFile("p.zip", "w") as archive:
        for name in ("cafXX/1.png", "dog\\2.png", "../../dog/3.png", "/dog/4.png", "__MACOSX/dog/._2.png"):
            archive.writestr(name, files[0].read_bytes())
    Path("p.zip").write_bytes(Path("p.zip").read_bytes().replace(b"cafXX", "café".encode()))  # As macOS writes it.
    members = find_images(Path("p.zip"))
    assert list(map(str, members)) == ["p.zip/café/1.png", "p.zip/dog/2.png", "p.zip/dog/3.png", "p.zip/dog/4.png"]
    assert find_images(members[0]) == members[:1]
    assert all((decode(each, Shape(3, 8)).pixels == decode(files[0], Shape(3, 8)).pixels).all() for each in members)
    settings = DataSettings(name="folder", path="p.zip", tasks=[["café", "dog"]])
    assert load_stream(settings, Path("cache")).tasks[0].scored.labels.tolist() == [0, 1, 1, 1]
    shutil.copy(files[0], "q.zip")
    with pytest.raises(BadInput, match="not an intact zip"):
        find_images(Path("q.zip"))
