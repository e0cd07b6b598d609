"""What leaves in an export or a registered model."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from safetensors.numpy import load_file
from sklearn.datasets import load_digits

from fbcc import ContinualClusterer
from fbcc.config import plugins
from fbcc.model.trimming import trim_for_prediction
from tests.planted import picture, points
from tests.support import TINY, frozen_teacher, on_rows

IMAGES = [picture(kind, seed) for kind in range(3) for seed in range(10)]


def holds(tables, row):
    """Whether any table has a row in that direction."""
    fitting = [torch.as_tensor(table).float() for table in tables if table.ndim == 2 and table.shape[1] == len(row)]
    return any(torch.cosine_similarity(table, torch.as_tensor(row).float()).max() > 0.999 for table in fitting)


@pytest.mark.slow
def test_an_export_holds_nothing_of_a_dropped_cluster(tmp_path):
    rows = points([0, 1, 2])
    model = ContinualClusterer(3, "embeddings").fit(rows)
    model.name(int(model.labels_[0]), "private").drop("private").export(tmp_path / "m.onnx")
    tables = [np.array(onnx.numpy_helper.to_array(table)) for table in onnx.load(tmp_path / "m.onnx").graph.initializer]
    assert holds(tables, rows[20:40].mean(axis=0)) and not holds(tables, rows[:20].mean(axis=0))
    assert b"private" not in (tmp_path / "m.onnx").read_bytes()


@pytest.mark.parametrize(
    "settings", [{"method.assignment": name} for name in ("experts", "carried")] + [{"method.name": "lump"}]
)
def test_a_trimmed_model_answers_alike_without_the_dropped_means_or_any_image(settings):
    clusterer = ContinualClusterer(3, "digits", settings | {"train.epochs": 1}).fit(IMAGES).drop(1)
    model, expected = clusterer.model_, clusterer.predict_proba(IMAGES)
    means = [table[1] for name, table in model.state_dict().items() if name.endswith((".means", ".centres"))]
    clusterer.model_ = trimmed = trim_for_prediction(model)
    assert means and not any(holds(trimmed.assigner.state_dict().values(), mean) for mean in means)
    assert not any(tensor.any() for tensor in trimmed.state_dict().values() if tensor.dtype == torch.uint8)
    assert np.array_equal(clusterer.predict_proba(IMAGES), expected)


@pytest.mark.slow
def test_a_registered_model_holds_no_dropped_name_and_no_path(cli, tmp_path, weights_file):
    model = ContinualClusterer(3, settings=frozen_teacher(weights_file) | {"data.size": 24}).fit(IMAGES)
    model.name(0, "secret").drop("secret").name(1, "public").save(tmp_path / "m")
    cli.run("model", "register", tmp_path / "m")
    (index,) = cli.workspace.rglob("model.json")
    assert "public" in index.read_text()
    assert "secret" not in index.read_text() and str(weights_file.parent) not in index.read_text()
    assert np.array_equal(ContinualClusterer.load(index.parent).predict(IMAGES), model.predict(IMAGES))


REMEMBERING = """
import fbcc, torch
@fbcc.method("remembering")
class Remembering(fbcc.Method):
    def __init__(self, settings, setup):
        super().__init__(settings, setup)
        self.encoder = self.new_teacher()
        self.register_buffer("favourite", torch.zeros(1, 64))
        self.register_buffer("scale", torch.tensor(2.0))
        self.temperature = torch.nn.Parameter(torch.ones(()))
    def phases(self):
        return {}
    def finish_task(self, inputs):
        self.favourite += 7
    def embed(self, inputs):
        return super().embed(inputs) * self.scale
"""


@pytest.mark.slow
@pytest.mark.parametrize("method", ["embeddings", "lump", "remembering"])
def test_a_tracked_run_uploads_no_memory_whatever_its_method(cli, tmp_path, method):
    (tmp_path / "plug.py").write_text(REMEMBERING)
    words = [*TINY, *(on_rows() if method == "embeddings" else ()), f"method.name={method}", "scale.workers=0"]
    model = Path(cli.json("train", "digits", *words, f"plugins=[{tmp_path / 'plug.py'}]")["model"])
    (uploaded,) = (cli.workspace / "artifacts").rglob("weights-*")
    kept, shipped = load_file(next(model.glob("weights-*"))), load_file(uploaded)
    memories = [name for name in kept if name.endswith(("cells.means", ".images", "favourite"))]
    assert memories and all(kept[name].any() and not shipped[name].any() for name in memories)

    plugins.load([tmp_path / "plug.py"])
    inputs = load_digits().data[:30] if method == "embeddings" else list(load_digits().images[:30] / 16)
    answers = [ContinualClusterer.load(folder).predict_proba(inputs) for folder in (model, uploaded.parent)]
    assert np.array_equal(*answers)
