"""Batches that come twice, damaged embeddings, and arrays that could be taken for something else."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fbcc
from fbcc import BadInput, ContinualClusterer
from fbcc.photos.learning import repeated_tasks
from fbcc.tracking.served import ServedModel
from tests.planted import picture, points, write_pictures


@pytest.mark.parametrize("clusters", ["auto", 3])
def test_a_batch_that_was_learned_leaves_the_model_alone_until_it_is_undone(clusters, caplog):
    batch = points([3, 4, 5])
    model = ContinualClusterer(clusters, "embeddings").fit(points([0, 1, 2])).partial_fit(batch)
    before, labels = model.info(), model.labels_
    assert model.partial_fit(batch[::-1]).info() == before and "already learned these images as task 2" in caplog.text
    assert model.labels_.tolist() == labels[::-1].tolist()
    assert model.undo().partial_fit(batch).info()["tasks"] == 2


def test_a_repeated_command_says_so_and_still_makes_its_gallery(cli, tmp_path):
    words = [
        "learn",
        tmp_path / "m",
        write_pictures(tmp_path / "a", [0, 1]),
        "--preset",
        "digits",
        "method.name=pixels",
    ]
    assert not cli.json(*words)["already_learned"]
    before = (tmp_path / "m/model.json").read_bytes()
    again = cli.json(*words, "--gallery", tmp_path / "page.html")
    assert again["already_learned"] and again["clusters"] == [] and (tmp_path / "m/model.json").read_bytes() == before
    assert "1-011.png" in (tmp_path / "page.html").read_text()


@given(st.integers(1, 3000), st.integers(0, 99))
def test_rounding_does_not_hide_a_repeat_and_one_other_row_is_no_repeat(rows, seed):
    random = np.random.default_rng(seed)
    batch = random.normal(size=(rows, 16))
    model = ContinualClusterer(1, "embeddings").fit(points([0])).model_
    model.history[0].receipt.update(repeated_tasks.compute_signature(batch))
    rounded = random.permutation(batch) * (1 + 1e-6 * random.normal(size=batch.shape))
    assert repeated_tasks.find_learned_task(model, repeated_tasks.compute_signature(rounded)) == 1
    batch[0] = random.normal(size=16)
    assert repeated_tasks.find_learned_task(model, repeated_tasks.compute_signature(batch)) is None


def test_damaged_embeddings_are_named_or_skipped_and_the_others_keep_their_indices(cli, tmp_path):
    rows = points([0, 1, 2])
    rows[[7, 30]], rows[50, 3] = 0, np.nan
    np.save(file := tmp_path / "rows.npy", rows)
    refusal = cli.run("learn", tmp_path / "m", file, status=2).stderr
    assert "row 7, row 30, row 50" in refusal and "--skip-damaged" in refusal
    assert sorted(cli.json("learn", tmp_path / "m", file, "--skip-damaged")["sizes"]) == [19, 19, 19]
    predictions = cli.json("predict", tmp_path / "m", file, "--skip-damaged")["predictions"]
    assert [int(row["path"]) for row in predictions] == sorted(set(range(60)) - {7, 30, 50})
    assert len({(int(row["path"]) // 20, row["cluster"]) for row in predictions}) == 3


def test_a_run_names_or_skips_damaged_embeddings(tmp_path):
    second = points([2, 3])
    second[5] = 0
    files = [tmp_path / "first.npy", tmp_path / "second.npy"]
    for file, rows in zip(files, (points([0, 1]), second), strict=True):
        np.save(file, rows)
    settings = {"data.path": list(map(str, files)), "data.clusters": 2, "scale.workers": 0, "tracking.enabled": False}
    with pytest.raises(BadInput, match=r"row 5 of .*second.npy. Add data.skip_damaged=true"):
        fbcc.train("embeddings", settings, workspace=tmp_path)
    result = fbcc.train("embeddings", settings | {"data.skip_damaged": True, "data.holdout": 0}, workspace=tmp_path)
    assert sum(cluster["images"] for cluster in ContinualClusterer.load(result["model"]).info()["clusters"]) == 79


def test_one_images_array_gets_one_answer(tmp_path):
    images = [picture(kind, seed) for kind in (0, 1) for seed in range(10)]
    model = ContinualClusterer(2, "digits", {"method.name": "pixels"}).fit(images)
    model.save(tmp_path)
    for image in (images[0], images[-1]):
        array, expected = np.array(image), model.predict(image).tolist()
        with_alpha, grey = np.array(image.convert("RGBA")), np.array(image.convert("L"))[:, :, None]
        for form in (array, array / 255, array.tolist(), torch.tensor(array), with_alpha, grey):
            assert model.predict(form).tolist() == expected
        assert ServedModel(tmp_path).predict(array)["cluster"].tolist() == expected
    assert len(model.predict(np.stack([image.convert("L") for image in images]))) == 20


def test_of_a_batch_that_has_grown_only_the_new_images_are_learned():
    old, new = points([0, 1, 2]), points([0], count=3, seed=1)
    model = ContinualClusterer(preset="embeddings").fit(old)
    model.drop(int(model.labels_[-1]))
    model.partial_fit(np.vstack([new, 5 * old[::-1].astype(np.float32)]))
    assert sorted(cluster["images"] for cluster in model.info()["clusters"]) == [20, 23] and len(model.labels_) == 63
    assert model.partial_fit(old[:7]).info()["tasks"] == 2
    assert model.undo().partial_fit(new).info()["tasks"] == 2
