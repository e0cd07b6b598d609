"""What earlier releases stored must open in this one. Never regenerate a fixture: add the next format's beside it."""

import json
import shutil

import numpy as np
import pytest

import fbcc
from fbcc import runs, settings
from fbcc.config import make_config, preset_settings
from fbcc.data.files import Shape
from fbcc.training.recipe import Recipe
from tests.support import ROOT, stream_of

FORMATS = sorted((ROOT / "tests/fixtures").glob("format-*"))


def test_the_public_names():
    assert {"BadInput", "ContinualClusterer", "RunFailed"} <= {name for name in fbcc.__all__ if getattr(fbcc, name)}


@pytest.mark.parametrize("stored", FORMATS, ids=lambda path: path.name)
def test_a_stored_model_predicts_as_it_did_and_learns_on(stored):
    model, images = fbcc.ContinualClusterer.load(stored / "model"), np.load(stored / "images.npy")
    np.testing.assert_allclose(model.predict_proba(images), np.load(stored / "probabilities.npy"), atol=1e-3)
    assert model.partial_fit(255 - images, n_clusters=3).clusters_per_task_ == [2, 3]


@pytest.mark.parametrize("stored", FORMATS, ids=lambda path: path.name)
def test_a_stored_run_resumes_from_its_stored_config(stored, tmp_path):
    folder = shutil.copytree(stored / "run", tmp_path / "run")
    config = make_config(preset_settings(str(folder / "config.yaml")))
    heard = []
    result = runs.Run(config, folder, None).execute(stream_of(config), runs.IDLE, heard.append)
    (checkpoint,) = (stored / "run/checkpoints").iterdir()
    assert str(heard[0].seconds).encode() in checkpoint.read_bytes()  # Retold, not trained again.
    assert len(result["scores"]["known"]["matrix"]) == 2


@pytest.mark.parametrize("stored", FORMATS, ids=lambda path: path.name)
def test_every_method_holds_the_tensors_that_it_stored(stored):
    """Each line is a recipe and the shapes of its model after two tasks, which is what loading one compares."""
    for record in map(json.loads, (stored / "layouts.jsonl").read_text().splitlines()):
        method = settings.validate(Recipe, record["recipe"]).build(Shape(1, 16), record["clusters"])
        assert {name: list(each.shape) for name, each in method.state_dict().items()} == record["tensors"]
