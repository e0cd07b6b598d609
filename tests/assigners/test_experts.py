import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from scipy.stats import multivariate_normal
from torch import nn

from fbcc.assigners.experts import Expert
from fbcc.clustering.gaussians import Gaussians
from fbcc.clustering.partition import choose_partition
from fbcc.evaluation.metrics import mark_correct
from fbcc.model import folder as model_folder
from fbcc.networks.encoder import Encoder
from fbcc.training.summary import summarise
from tests.support import stream_of, tiny, train


def test_log_likelihoods_equal_scipys_and_an_empty_cluster_never_wins():
    torch.manual_seed(0)
    features, assigned, density = torch.randn(40, 4) @ torch.randn(4, 4), torch.arange(40) % 2, Gaussians(3, 4)
    offsets = density.fit_means(features, assigned, range(3))
    density.set_covariance(offsets.T @ offsets / 40, 0.1)
    covariance = sum(np.cov(features[assigned == k].T, bias=True) for k in (0, 1)) / 2
    covariance += 0.1 * np.trace(covariance) / 4 * np.eye(4)
    scores = density.log_likelihoods(density.distances(features))
    for k in (0, 1):
        expected = multivariate_normal(features[assigned == k].mean(dim=0), covariance).logpdf(features)
        np.testing.assert_allclose(scores[:, k] - 2 * np.log(2 * np.pi), expected, rtol=1e-4)
    assert (scores.argmax(dim=1) != 2).all()


def test_a_small_tasks_expert_expects_new_images_to_lie_further_out_than_its_own():
    torch.manual_seed(0)
    trunk = Encoder(nn.Flatten(), 48, channels=3)
    own, new = torch.randn(60, 3, 4, 4), torch.randn(500, 3, 4, 4)
    expert = Expert(trunk, 1)
    expert.fit(trunk, trunk(own), torch.zeros(60, dtype=torch.long))
    assert float(expert.density.distances(trunk(new)).mean()) == pytest.approx(48, rel=0.25)
    assert (expert(trunk(new)).remoteness > 1).float().mean() < 0.15
    assert (expert(trunk(3 * new)).remoteness > 1).all()


def test_a_bad_head_split_is_overruled():
    images, labels, *_ = stream_of(tiny("data.per_class=100", "data.holdout=0")).tasks[0].scored
    pixels = torch.tensor(images).flatten(1).float()
    by_ink = (pixels.sum(dim=1) > pixels.sum(dim=1).median()).long()
    assert mark_correct(by_ink.numpy(), labels).mean() < 0.7
    assert mark_correct(choose_partition([pixels], 2, seed=0, proposed=[by_ink]).numpy(), labels).mean() > 0.98


def test_experts_tell_tasks_apart_and_everything_they_keep_is_counted(tmp_path):
    words = ["method.assignment=experts", "data.per_class=100", "train.batch_size=32", "train.epochs=8"]
    summary = summarise(train(tmp_path, *words))
    assert summary["scores"]["global"]["acc"] > 0.85 > summary["scores"]["heads/global"]["acc"]
    model = model_folder.load(tmp_path / "model")
    kept = sum(value.numel() for name, value in model.state_dict().items() if name.startswith("assigner"))
    assert summary["parameters"]["experts"] == kept


def test_fine_tuning_starts_from_the_pretrained_weights(tmp_path, weights_file):
    words = ["teacher.arch=test_resnet", f"teacher.pretrained={weights_file}", "teacher.input_size=32"]
    train(tmp_path, *words, "teacher.fine_tune=true", "data.tasks=[2]", "method.lr.first_teacher=1e-5")
    tuned = model_folder.load(tmp_path / "model").method.teacher.network[1].state_dict()["conv1.0.weight"]
    assert 0 < (tuned - load_file(weights_file)["conv1.0.weight"]).abs().max() < 1e-3
