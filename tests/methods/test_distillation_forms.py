"""The authors' form of distillation, as a whole step under each of the paper's presets computes it."""

from copy import deepcopy

import numpy as np
import pytest
from torch.nn.functional import normalize

from fbcc.config.layers import load_preset
from fbcc.data.images.shape import Shape
from fbcc.losses import contrastive as losses
from fbcc.runs.config import make_config
from tests.support import trainer_on, untrained_model

SMALL = {"teacher.arch": "small", "method.student": "tiny", "train.precision": "float32", "data.path": "unread"}
IMAGES = np.random.default_rng(0).integers(0, 256, (16, 3, 16, 16), np.uint8)


@pytest.mark.parametrize("preset", ["paper-cifar10", "paper-cifar100", "paper-tiny-imagenet"])
def test_the_authors_predict_from_unit_embeddings_and_divide_by_the_task(preset):
    model = untrained_model(make_config(load_preset(preset), SMALL), [2, 2, 2], Shape(3, 16)).train()
    trainer = trainer_on(model, IMAGES)
    batch, before = next(trainer.inputs.iter_batches(1, 16)), deepcopy(model.method).requires_grad_(False)
    trainer.step(batch)

    views, form = batch.views(), before.instance_form
    unit = normalize(before.projector(before.teacher(views)), dim=2)
    pairs = [(predict(unit), past(views)) for predict, past in zip(before.predictors, before.past, strict=True)]
    by_student = [losses.two_way_distillation_loss(*pair, form) for pair in pairs]
    assert len(by_student) == 2
    assert float(trainer.losses["distillation"]) == pytest.approx(float(sum(by_student)) / 3, rel=1e-4)

    copied = normalize(model.method.projector(before.student(views)), dim=2).detach()  # By the updated projector.
    expected = losses.two_way_distillation_loss(copied, unit, form)
    assert float(trainer.losses["student_contrastive"]) == pytest.approx(float(expected), rel=1e-4)
