"""Every method learns: it tells four digits apart, and its features become steadier under augmentation."""

import numpy as np
import pytest
import torch
from torch.nn.functional import cosine_similarity

from fbcc import ContinualClusterer
from fbcc.data.pixels import TaskPixels
from fbcc.evaluation.metrics import mark_correct
from fbcc.model import folder as model_folder
from fbcc.training.summary import summarise
from tests.methods.variants import ON_PIXELS
from tests.planted import picture
from tests.support import CPU, frozen_teacher, scored_samples, tiny, train

WORDS = {name: [f"method.name={name}"] for name in ON_PIXELS}
WORDS["lump"] += ["method.learning_rate=1e-3"]  # The preset's rates are for runs five times as long.
WORDS["ccl"] += ["method.learning_rate=1e-3", "method.temperature=0.2", "method.momentum=0.99", "method.queue=64"]
WORDS["fnc2-prototypes"] = ["method.name=fnc2", "method.prediction=prototypes"]
FOUR_DIGITS = ["data.tasks=[[3,8,1,7]]", "data.per_class=60", "train.epochs=15", "train.batch_size=32"]
STEADY = 0.15


def outcome(folder, *words):
    """Return the worst assigner's held-out accuracy, and the mean cosine between an image's views' centred features."""
    scores = summarise(train(folder, *FOUR_DIGITS, *words))["scores"]
    config, method = tiny(*FOUR_DIGITS, *words), model_folder.load(folder / "model").method
    (sample,) = scored_samples(config)
    images = TaskPixels(sample.inputs, config.augment, CPU, 0, 1)
    with torch.no_grad():
        pairs = [
            torch.stack([method.embed(view) for view in views]) for turn in range(4) for views in images.views(turn)
        ]
    features = torch.cat(pairs, dim=1)
    steadiness = cosine_similarity(*(features - features.mean(dim=1, keepdim=True))).mean()
    protocol = "class_il" if config.method.supervised else "global"
    beside = [f"{assigner}/{protocol}" for assigner in config.method.assigners[1:]]
    return min(scores[name]["acc"] for name in (protocol, *beside)), steadiness


@pytest.mark.parametrize("name", WORDS)
def test_it_learns(name, tmp_path):
    accuracy, steadiness = outcome(tmp_path, *WORDS[name])
    assert accuracy > (0.75 if tiny(*WORDS[name]).method.supervised else 0.6)
    assert steadiness > STEADY or name in ("kmeans", "pixels", "stam")  # They train no network.


def test_a_network_that_does_not_move_falls_short(tmp_path):
    accuracy, steadiness = outcome(tmp_path, "method.name=joint", "method.learning_rate=1e-12")
    assert accuracy < 0.6 and steadiness < STEADY - 0.02


def test_a_frozen_teacher_tells_stripes_apart(weights_file):
    learned = [picture(kind, seed) for kind in range(4) for seed in range(10)]
    unseen = [picture(kind, seed) for kind in range(4) for seed in (50, 51)]
    model = ContinualClusterer(4, settings=frozen_teacher(weights_file) | {"data.size": 24}).fit(learned)
    assert mark_correct(model.predict(unseen), np.repeat(range(4), 2)).all()
