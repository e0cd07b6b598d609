import shutil

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from fbcc import BadInput, ContinualClusterer, RunFailed
from fbcc.evaluation.metrics import mark_correct
from tests.planted import picture, write_pictures


def pictures(kinds, seeds=range(15)):
    return [picture(kind, seed) for kind in kinds for seed in seeds]


@pytest.fixture
def frozen(weights_file, tmp_path):
    copy = shutil.copy(weights_file, tmp_path / "teacher.safetensors")
    teacher = {"arch": "test_resnet", "pretrained": str(copy), "input_size": 32}
    return ContinualClusterer(2, settings={"teacher": teacher, "data.size": 24})


def test_old_clusters_keep_their_numbers_across_saves_and_tasks(frozen, tmp_path):
    old, new = pictures([0, 1], range(50, 55)), pictures([2, 3, 4], range(50, 55))
    before = frozen.partial_fit(pictures([0, 1])).predict(old)
    frozen.save(tmp_path / "model")
    (tmp_path / "teacher.safetensors").unlink()
    later = ContinualClusterer.load(tmp_path / "model").partial_fit(pictures([2, 3, 4]), n_clusters=3)
    assert later.clusters_per_task_ == [2, 3]
    assert later.predict(old).tolist() == before.tolist()
    assert mark_correct(later.predict(old + new), np.repeat(range(5), 5)).all()
    probabilities = later.predict_proba(old + new)
    assert probabilities.sum(axis=1) == pytest.approx(1) and probabilities.shape == (25, 5)
    assert {path.suffix for path in (tmp_path / "model").glob("[!.]*")} == {".json", ".safetensors"}


def test_every_form_of_input_gives_the_same_features(frozen, tmp_path):
    folder, images = write_pictures(tmp_path / "images", [0, 1], count=3), pictures([0, 1], range(3))
    array = np.stack(images)
    expected = frozen.fit(folder).transform(images)
    mixed = [*sorted(folder.iterdir())[:2], *array[2:4], *images[4:]]
    for form in (folder, str(folder), sorted(folder.iterdir()), array, array.transpose(0, 3, 1, 2), array / 255, mixed):
        np.testing.assert_allclose(frozen.transform(form), expected, atol=1e-6)


def test_auto_finds_well_separated_clusters(frozen):
    assert frozen.partial_fit(pictures([0, 1, 2, 3]), n_clusters="auto").clusters_per_task_ == [4]


@pytest.mark.parametrize("images", [pictures([0], [0, 0, 0, 0]), pictures([0, 1], [0])], ids=["identical", "one each"])
def test_degenerate_tasks_still_predict(frozen, images):
    for clusterer in (frozen, ContinualClusterer(2, "digits", {"train.epochs": 1})):
        assert np.isfinite(clusterer.fit(images).predict_proba(pictures([0, 5], [9]))).all()


def test_a_failed_task_changes_nothing():
    clusterer, images = ContinualClusterer(2, "digits", {"train.epochs": 2}), pictures([0, 1])
    with pytest.raises(NotFittedError):
        clusterer.predict(images)
    before = clusterer.partial_fit(images).predict_proba(images)
    assert (clone(clusterer).fit(images).predict_proba(images) == before).all()
    for settings, error, message in [
        ({"method.weights.entropy": 1e39}, RunFailed, "entropy"),
        ({"method.student": "tiny"}, BadInput, "method.student was small, now tiny"),
        ({"data.holdout": 0.2}, BadInput, "describes a benchmark"),
    ]:
        with pytest.raises(error, match=message):
            clusterer.set_params(settings=settings).partial_fit(images[1:])
    assert (clusterer.predict_proba(images) == before).all()


@pytest.mark.parametrize("images", [[], np.zeros((4, 64)), np.full((4, 8, 8), 16.0), np.full((4, 8, 8), np.nan), 3])
def test_what_is_not_images_is_refused(frozen, images):
    with pytest.raises(BadInput):
        frozen.fit(images)


def test_saving_spares_every_file_that_is_not_the_models(frozen, tmp_path):
    (folder := tmp_path / "shared").mkdir()
    (folder / "weights-0123456789ab.safetensors").write_text("mine")
    frozen.fit(pictures([0, 1])).save(folder)
    frozen.fit(pictures([2, 3])).save(folder, overwrite=True)
    assert len(list(folder.iterdir())) == 4 and (folder / "weights-0123456789ab.safetensors").read_text() == "mine"
    (folder / "model.json").write_text('{"format": "layers-model"}')
    with pytest.raises(BadInput, match="not replaced"):
        frozen.save(folder)


@pytest.mark.parametrize("method", ["pixels", "kmeans", "stam"])
def test_a_method_without_a_network_finds_its_own_count(method):
    model = ContinualClusterer(preset="digits", settings={"method.name": method}).fit(pictures([0, 1]))
    assert model.clusters_per_task_ == [2]
