"""Each form of distillation, as a whole step computes it."""

import pytest
import torch
from torch.nn.functional import normalize

from fbcc.config.layers import preset_settings
from fbcc.losses import contrastive as losses
from fbcc.runs.config import make_config
from tests.support import tiny, trainer_in_task


def test_the_authors_predict_from_unit_embeddings_and_divide_by_the_task():
    trainer = trainer_in_task(3, tiny("method.distillation_form=authors"))
    method, batch = trainer.method.train(), next(trainer.inputs.epoch(1, 16))
    with torch.no_grad():
        views = batch.views()
        unit = normalize(method.projector(method.teacher(views)), dim=2)
        pairs = [(predict(unit), past(views)) for predict, past in zip(method.predictors, method.past, strict=True)]
        of_students = [losses.two_way_distillation(*pair, method.instance_form) for pair in pairs]
    trainer.step(batch)
    assert len(of_students) == 2
    assert float(trainer.losses["distillation"]) == pytest.approx(float(sum(of_students)) / 3, rel=1e-4)


@pytest.mark.parametrize("preset", ["paper-cifar10", "paper-cifar100", "paper-tiny-imagenet"])
def test_the_papers_presets_have_the_authors_form(preset):
    assert make_config(preset_settings(preset)).method.distillation_form == "authors"
