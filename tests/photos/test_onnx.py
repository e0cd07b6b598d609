import json

import numpy as np
import onnxruntime
import pytest

from fbcc import BadInput, ContinualClusterer, RunFailed
from fbcc.assigners.registry import ASSIGNERS
from fbcc.clustering.gaussians import Gaussians
from fbcc.photos.prediction.predict import predict
from fbcc.runtime.placement import ScaleSettings
from tests.planted import picture

ON_A_BACKBONE = {"teacher.arch": "test_resnet", "teacher.input_size": 32, "data.size": 40}
CASES = {
    "experts": {"method.assignment": "experts"},
    "heads": {"method.assignment": "heads", "data.fit": "pad", "data.background": "grey"},
    "carried": {"method.assignment": "carried"},
    "centres": {"method.name": "stam"},
    "probe": {"method.name": "co2l", "method.probe_epochs": 2},
    "class means": {"method.name": "icarl"},
    "alignment": {"method.name": "fnc2", "method.prediction": "prototypes"},
    "memory": ON_A_BACKBONE,
    "gaussians": ON_A_BACKBONE | {"method.name": "fbcc"},
}


def photos(height, width, kinds=range(4)):
    return np.stack([picture(kind, seed).resize((width, height)) for kind in kinds for seed in range(50, 75)])


def run(file, given):
    session = onnxruntime.InferenceSession(file)
    found = session.run(None, {session.get_inputs()[0].name: given})
    return dict(zip([each.name for each in session.get_outputs()], found, strict=True))


def test_every_assigner_has_a_case():
    assert set(CASES) == set(ASSIGNERS)


@pytest.mark.slow
@pytest.mark.parametrize("assigner", CASES)
def test_onnxruntime_agrees_with_predict(assigner, weights_file, tmp_path):
    settings = CASES[assigner] | {"train.epochs": 3}
    frozen = {"teacher.pretrained": str(weights_file)} if "teacher.arch" in settings else {}
    clusterer = ContinualClusterer(2, "photos" if frozen else "digits", settings | frozen)
    for kinds in ([0, 1], [2, 3]):
        clusterer.partial_fit([picture(kind, seed) for kind in kinds for seed in range(20)], np.repeat(kinds, 20))
    assert type(clusterer.model_.assigner) is ASSIGNERS[assigner]
    clusterer.merge(3, 0).name(1, "猫").export(file := tmp_path / "model.onnx")

    for given in (photos(24, 24), photos(90, 61), photos(9, 14), photos(30, 30)[:1]):
        found, expected = run(file, given), predict(clusterer.model_, list(given), ScaleSettings(workers=0)).values()
        assert next(iter(found)) == "cluster"
        assert np.mean(found["cluster"] == [each.cluster for each in expected]) >= 0.99
        assert np.median(abs(found["probabilities"] - clusterer.predict_proba(given))) < 1e-3
        flags = found.get("unfamiliar", [None] * len(given))
        assert np.mean([flag == each.unfamiliar for flag, each in zip(flags, expected, strict=True)]) >= 0.98
    stored = json.loads(onnxruntime.InferenceSession(file).get_modelmeta().custom_metadata_map["clusters"])
    assert stored == clusterer.info()["clusters"] and b"site-packages" not in file.read_bytes()


@pytest.mark.slow
def test_embeddings_and_what_an_export_may_replace(tmp_path, monkeypatch):
    points = np.random.default_rng(0).normal(size=(60, 8)).astype("f4") + 9 * np.eye(8, dtype="f4")[np.arange(60) % 3]
    clusterer, file = ContinualClusterer(3, "embeddings").fit(points), tmp_path / "model.onnx"
    clusterer.export(file)
    clusterer.drop(1).export(file)
    assert run(file, 5 * points)["cluster"].tolist() == clusterer.predict(points).tolist()

    (tmp_path / "thesis.onnx").write_text("mine")
    with pytest.raises(BadInput, match="may hold your work"):
        clusterer.export(tmp_path / "thesis.onnx")
    monkeypatch.setattr(
        Gaussians, "prepare_for_export", lambda density: setattr(density, "inverse", 0 * density.factor)
    )
    with pytest.raises(RunFailed, match="differ from the model's"):
        clusterer.export(tmp_path / "wrong.onnx")
    assert not (tmp_path / "wrong.onnx").exists()
