import sys

import pandas as pd
import pytest
import torch

from fbcc import ContinualClusterer
from fbcc.cli.console import Output
from fbcc.cli.predict import run
from fbcc.photos.prediction.output_files import PredictionPaths
from fbcc.storage.workspace import Workspace
from tests.planted import write_pictures
from tests.support import frozen_teacher


@pytest.fixture
def precisions(tmp_path, weights_file):
    """Gives the precisions in which `predict` convolved, after checking its clusters."""
    images, seen = write_pictures(tmp_path / "a", [0, 1]), set()
    clusterer = ContinualClusterer(2, "digits", frozen_teacher(weights_file)).fit(images)
    clusterer.save(tmp_path / "model")
    expected, wanted = (
        clusterer.predict(images).tolist(),
        PredictionPaths(tmp_path / "model", [images], tmp_path / "out.csv"),
    )

    def note(module, _, output):
        if isinstance(module, torch.nn.Conv2d) and len(output) == len(expected):
            seen.add(output.dtype)

    def used(fast, memory=None):
        seen.clear()
        run(wanted, {}, memory, Output(sys.stdout, False), skip_damaged=False, fast=fast)
        assert pd.read_csv(wanted.table)["cluster"].tolist() == expected
        return seen

    with torch.nn.modules.module.register_module_forward_hook(note):
        yield used


@pytest.mark.parametrize(("faster", "precision"), [(True, torch.bfloat16), (False, torch.float32)])
def test_fast_uses_bfloat16_only_where_that_is_faster(monkeypatch, precisions, faster, precision):
    monkeypatch.setattr("fbcc.networks.backbone.has_fast_bfloat16", lambda _: faster)
    assert precisions(fast=False) == {torch.float32}
    assert precisions(fast=True) == {precision}


def test_rounded_features_are_remembered_apart_from_exact_ones(tmp_path, monkeypatch, precisions):
    monkeypatch.setattr("fbcc.networks.backbone.has_fast_bfloat16", lambda _: True)
    memory = Workspace(tmp_path / "work")
    assert [set(precisions(fast, memory)) for fast in (True, False, True)] == [{torch.bfloat16}, {torch.float32}, set()]


def test_fast_is_refused_without_a_frozen_teacher(tmp_path, cli):
    images = write_pictures(tmp_path / "a", [0, 1])
    ContinualClusterer(2, "digits", {"method.name": "pixels"}).fit(images).save(tmp_path / "model")
    assert (
        "--fast needs a model with a frozen"
        in cli.run("predict", tmp_path / "model", images, "--fast", status=2).stderr
    )
