"""A command embeds each image once, however many runs it makes, and keeps no feature afterwards."""

import pytest
from safetensors import safe_open

import fbcc
from fbcc import ContinualClusterer
from tests.planted import write_pictures
from tests.support import frozen_teacher


@pytest.fixture
def folders(tmp_path):
    return [write_pictures(tmp_path / "january", [0, 1]), write_pictures(tmp_path / "june", [1, 2], first_seed=20)]


@pytest.fixture
def settings(folders, weights_file):
    """Without a holdout, the training images are the scored ones too."""
    data = {"data.path": folders, "data.clusters": "auto", "data.size": 24}
    return frozen_teacher(weights_file) | data | {"tracking.enabled": False, "scale.gpu": False}


def assert_each_once(embedded, count):
    assert len(embedded) == len(set(embedded)) == count


def test_learning_correcting_and_evaluating(folders, weights_file, embedded, tmp_path):
    clusterer = ContinualClusterer(settings=frozen_teacher(weights_file), workspace=tmp_path / "work")
    files = sorted(folders[1].iterdir())
    for command, count in [
        (lambda: clusterer.fit(folders[0]), 24),
        (lambda: clusterer.correct(files[:20:2], ["other"] * 10), 10),
        (lambda: clusterer.evaluate(folders[1]), 24),
    ]:
        embedded.clear()
        command()
        assert_each_once(embedded, count)
    assert not (tmp_path / "work").exists()


def test_a_run_and_its_checkpoints_hold_no_backbone(settings, embedded, tmp_path):
    settings |= {"scale.workers": 0, "name": "run"}
    result = fbcc.train("photos", settings, workspace=tmp_path / "work")
    assert_each_once(embedded, 48)
    with safe_open(tmp_path / "work/runs/run/checkpoints/task-0002-finished.safetensors", "pt") as checkpoint:
        assert all(name.startswith("weights/assigner.") for name in checkpoint.keys())  # noqa: SIM118
    assert fbcc.train("photos", settings, workspace=tmp_path / "work") == result
    assert_each_once(embedded, 48)


def test_a_study_whose_variants_cut_the_images_differently(settings, embedded, tmp_path):
    study = tmp_path / "study.yaml"
    study.write_text("base: photos\nseeds: 2\ngrid: {clustering.fineness: [1, 2], data.per_class: [16, 24]}")
    result = fbcc.ablate(study, settings | {"scale.workers": 0}, workspace=tmp_path / "work")
    assert [variant["failed"] for variant in result["variants"]] == [{}] * 4
    assert_each_once(embedded, 48)
    assert not list(tmp_path.glob("work/cache/embedded"))


def test_a_search_embeds_before_its_trials_and_its_winner_predicts_from_files(settings, folders, embedded, tmp_path):
    settings |= {"scale.workers": 0, "trials": 3, "select.seeds": 2}
    result = fbcc.tune("photos", settings, workspace=tmp_path / "work")
    assert_each_once(embedded, 48)
    clusters = ContinualClusterer.load(result["best"]["model"]).predict(folders[0])
    assert not set(clusters[:12]) & set(clusters[12:])
