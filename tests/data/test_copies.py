"""Copies are recognised although their values have changed, and distinct images are not taken for copies."""

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits, load_sample_image

from fbcc.data.cutting import load_stream
from fbcc.data.settings import DataSettings


def scored_names(tmp_path, **settings):
    (task,) = load_stream(DataSettings(tasks=1, **settings), tmp_path / "cache").tasks
    return [sorted(sample.ids.names.tolist()) for sample in (task.scored, task.reserved) if sample]


def test_a_photo_that_was_compressed_or_rescaled_again_is_not_scored(tmp_path):
    for name in ("china", "flower"):
        photo = Image.fromarray(load_sample_image(f"{name}.jpg"))
        crops = [photo.crop((x, y, x + 160, y + 160)) for x in range(0, 480, 80) for y in range(0, 240, 80)]
        for number, crop in enumerate(crops):
            (folder := tmp_path / "data" / ("test" if number in (4, 10) else "train") / name).mkdir(
                exist_ok=True, parents=True
            )
            crop.save(folder / f"{number}.png")
        crops[7].save(tmp_path / f"data/test/{name}/compressed.jpg", quality=40)
        crops[8].resize((70, 70)).save(tmp_path / f"data/test/{name}/smaller.png")
    settings = {"name": "folder", "path": tmp_path / "data", "holdout": "test"}
    (names,) = scored_names(tmp_path, **settings)
    assert [name.rpartition("/")[2] for name in names] == ["10.png", "4.png"] * 2
    assert len(scored_names(tmp_path, copies="exact", **settings)[0]) == 8


@pytest.mark.parametrize("offset", [0, 1000])
def test_rows_that_were_rounded_and_rescaled_are_not_scored_and_all_others_are(tmp_path, offset):
    digits = load_digits()
    rows = digits.data + offset + np.random.default_rng(0).random(digits.data.shape)
    arrays = {
        "embeddings": np.vstack([rows, 3 * rows[:50].astype("f2")]),
        "labels": [*digits.target, *digits.target[:50]],
    }
    np.savez(tmp_path / "rows.npz", **arrays, is_test=np.arange(len(rows) + 50) >= 1500)
    (names,) = scored_names(tmp_path, name="embeddings", path=tmp_path / "rows.npz", holdout="test")
    assert names == list(range(1500, len(rows)))


@pytest.mark.parametrize("holdout", [0, 0.5])
def test_no_reserved_image_is_scored_through_its_copy(tmp_path, holdout):
    rows = np.random.default_rng(0).normal(size=(200, 16))
    np.savez(tmp_path / "rows.npz", embeddings=np.vstack([rows, rows[:60].astype("f2")]), labels=np.arange(260) % 2)
    names = scored_names(tmp_path, name="embeddings", path=tmp_path / "rows.npz", holdout=holdout, reserve=0.5)
    scored, reserved = ({name % 200 for name in subset} for subset in names)
    assert scored and reserved and not scored & reserved
