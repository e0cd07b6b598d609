import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize

from fbcc.losses import supervised as losses


def at(*degrees):
    angles = torch.tensor(degrees, dtype=torch.float64).deg2rad()
    return torch.stack([angles.cos(), angles.sin()], dim=1)


PROTOTYPES, LABELS = at(0, 120, 240), torch.tensor([0, 1, 1, 2, 0, 1, 1, 2])
NOW, PAST = at(10, 100, 140, 250, 340, 130, 90, 220), at(0, 80, 150, 270, 330, 120, 100, 200)


@pytest.mark.parametrize(("gamma", "value"), [(0, 5.071496), (1, 3.358622), (4, 1.199458)])
def test_fnc2s_check_values(gamma, value):
    each = losses.focal_contrast(NOW, LABELS, PROTOTYPES, 1, 0.5, gamma)
    assert losses.average_over_anchors(each, LABELS > 0, 0.5) == pytest.approx(value, abs=1e-6)


def test_the_other_check_values():
    contrast = losses.average_over_anchors(losses.supervised_contrast(NOW, LABELS, 0.5), LABELS > 0, 0.5)
    ird = losses.instance_relation_loss(NOW, PAST, 0.2, 0.01)
    sprd = losses.prototype_relation_loss(NOW, PAST, PROTOTYPES, 0.2, 0.1)
    found = [contrast, ird, sprd, 0.75 * ird + 0.25 * sprd]
    assert list(map(float, found)) == pytest.approx([5.239229, 1.462032, 0.008371, 1.098617], abs=1e-6)


@given(st.integers(2, 40), st.integers(-1, 30))
def test_prototypes_are_unit_length_and_equiangular(count, spare):
    prototypes = losses.random_simplex(count, count + spare)
    expected = torch.full((count, count), -1 / (count - 1)).fill_diagonal_(1)
    torch.testing.assert_close(prototypes @ prototypes.T, expected)


def literal_fnc2(z, labels, prototypes, old, tau, gamma):
    for i, anchor in enumerate(z):
        to_views = {j: math.exp(anchor @ other / tau) for j, other in enumerate(z) if j != i}
        to_prototypes = [math.exp(anchor @ prototype / tau) for prototype in prototypes]
        denominator = sum(to_views.values()) + sum(to_prototypes[:old])
        positives = [value for j, value in to_views.items() if labels[j] == labels[i]] + [to_prototypes[labels[i]]]
        yield -sum((1 - p / denominator) ** gamma * math.log(p / denominator) for p in positives) / len(positives)


def literal_supcon(anchors, targets, labels, tau, itself=False):
    for i, anchor in enumerate(anchors):
        weights = {j: math.exp(anchor @ other / tau) for j, other in enumerate(targets) if itself or j != i}
        positives = [value for j, value in weights.items() if labels[j] == labels[i]]
        yield -sum(math.log(value / sum(weights.values())) for value in positives) / len(positives)


@given(st.integers(0, 1000), st.integers(1, 6), st.integers(0, 3), st.integers(0, 5))
def test_contrasts_equal_their_equations_and_have_finite_gradients(seed, images, old, gamma):
    torch.manual_seed(seed)
    z, other = normalize(torch.randn(2, 2 * images, 5, dtype=torch.float64), dim=2)
    labels, prototypes = torch.randint(4, (images,)).repeat(2), losses.random_simplex(4, 5).double()
    expected = [
        *literal_fnc2(z, labels, prototypes, old, 0.5, gamma),
        *literal_supcon(z, z, labels, 0.1),
        sum(literal_supcon(other, z, labels, 0.07, itself=True)) / len(z),
    ]
    found = torch.cat(
        [
            losses.focal_contrast(z.requires_grad_(), labels, prototypes, old, 0.5, gamma),
            losses.supervised_contrast(z, labels, 0.1),
            losses.contrastive_relation_loss(z, other, labels, 0.07)[None],
        ]
    )
    assert found.tolist() == pytest.approx(expected)
    assert torch.autograd.grad(found.sum(), z)[0].isfinite().all()
