import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fbcc.losses import contrastive as losses
from fbcc.losses.contrastive import ContrastForm

PRINTED = (ContrastForm(1, False), ContrastForm(1, False))
AS_RUN = (ContrastForm(0.5, True), ContrastForm(1, True))


def at(degrees):
    angles = torch.tensor(degrees, dtype=torch.float64).deg2rad()
    return torch.stack([angles.cos(), angles.sin()], dim=-1)


@pytest.mark.parametrize(
    ("forms", "expected"),
    [(PRINTED, [0.220242, 0.837037, 0.112901, -1.092284]), (AS_RUN, [0.384666, 0.781408, 0.342134, -0.515309])],
)
def test_check_values(forms, expected):
    z, y = at([[0, 100, 200], [20, 130, 250]]), at([[10, 80, 230], [350, 150, 240]])
    p = torch.tensor([[[0.9, 0.1], [0.2, 0.8], [0.6, 0.4]], [[0.7, 0.3], [0.1, 0.9], [0.3, 0.7]]])
    found = [
        losses.instance_contrast(z, None, forms[0]),
        losses.instance_contrast(z, at([300, 60]), forms[0]),
        losses.distillation_loss(z, y, forms[0]),
        losses.cluster_contrast(p, forms[1]) - losses.entropy(p),
    ]
    assert [float(value) for value in found] == pytest.approx(expected, abs=2e-6)
    assert float(losses.entropy(p)) == pytest.approx(1.341390, abs=2e-6)


def similarity(a, b, temperature):
    return math.exp(float(a @ b / a.norm() / b.norm()) / temperature)


def literal(anchors, keys, same_view, extra, form):
    terms = []
    for view in (0, 1):
        for i, anchor in enumerate(anchors[view]):
            positive = similarity(anchor, keys[view if same_view else 1 - view, i], form.temperature)
            others = [keys[v, j] for v in (0, 1) for j in range(keys.shape[1]) if j != i]
            below = sum(similarity(anchor, other, form.temperature) for other in [*others, *extra])
            terms.append(-math.log(positive / (below + positive * form.positive_in_denominator)))
    return sum(terms) / len(terms)


@given(st.integers(0, 999), st.integers(2, 6), st.integers(0, 3), st.floats(0.1, 2), st.booleans())
def test_losses_equal_their_literal_equations(seed, images, prototypes, temperature, with_positive):
    torch.manual_seed(seed)
    form = ContrastForm(temperature, with_positive)
    z, y = torch.randn(2, 2, images, 5, dtype=torch.float64)
    old = torch.randn(prototypes, 5, dtype=torch.float64)
    p = z.softmax(dim=2)
    columns = p.transpose(1, 2)
    assert float(losses.instance_contrast(z, old, form)) == pytest.approx(literal(z, z, False, old, form))
    assert float(losses.distillation_loss(z, y, form)) == pytest.approx(literal(z, y, True, [], form))
    assert float(losses.cluster_contrast(p, form)) == pytest.approx(literal(columns, columns, False, [], form))
    assert float(losses.entropy(p)) == pytest.approx(-sum(q * math.log(q) for q in p.mean(dim=1).flatten().tolist()))

    def one_way(a, b):
        sums = [sum(similarity(anchor, key, temperature) for key in b) for anchor in a]
        return -sum(math.log(similarity(a[i], b[i], temperature) / sums[i]) for i in range(len(a))) / len(a)

    a, b = z.flatten(0, 1), y.flatten(0, 1)
    assert float(losses.cassle_distillation_loss(z, y, temperature)) == pytest.approx(
        (one_way(a, b) + one_way(b, a)) / 2
    )


def test_targets_get_no_gradient():
    z, y = (torch.randn(2, 4, 3, requires_grad=True) for _ in range(2))
    (losses.distillation_loss(z, y, AS_RUN[0]) + losses.cassle_distillation_loss(z, y, 0.5)).backward()
    assert y.grad is None and z.grad.abs().sum() > 0


@pytest.mark.parametrize("form", [*PRINTED, *AS_RUN])
@pytest.mark.parametrize("row", [[1.0, 0.0], [1.0]], ids=["empty cluster", "one cluster"])
def test_degenerate_clusters_stay_finite(form, row):
    p = torch.tensor(row).repeat(2, 4, 1).requires_grad_()
    loss = losses.cluster_contrast(p, form) - losses.entropy(p)
    loss.backward()
    assert loss.isfinite() and p.grad.isfinite().all()


def test_the_entropy_with_slack_is_flat_between_its_limits_and_the_papers_without_any():
    def with_sizes(*sizes):
        return torch.tensor(sizes, dtype=torch.float64).expand(2, 3, -1)

    assert float(losses.entropy_with_slack(with_sizes(0.5, 0.2, 0.15, 0.15), 2)) == pytest.approx(2 * math.log(4))
    uneven = with_sizes(0.7, 0.2, 0.09, 0.01)
    allowed = [(0.7, 0.5), (0.09, 0.125), (0.01, 0.125)]
    divergence = sum(size * math.log(size / limit) - size + limit for size, limit in allowed)
    assert float(losses.entropy_with_slack(uneven, 2)) == pytest.approx(2 * (math.log(4) - divergence))
    assert float(losses.entropy_with_slack(uneven, 1 + 1e-9)) == pytest.approx(float(losses.entropy(uneven)))


def test_the_authors_distillation_is_the_literal_sum_over_plain_dot_products():
    torch.manual_seed(0)
    predicted, targets = (torch.randn(2, 3, 4, dtype=torch.float64, requires_grad=True) for _ in range(2))
    terms = []
    for view in range(2):
        both = [*predicted[view].detach(), *targets[view].detach()]
        for own, anchor in enumerate(both):
            scores = {other: math.exp(float(anchor @ both[other]) / 0.5) for other in range(6) if other != own}
            terms.append(-math.log(scores[(own + 3) % 6] / sum(scores.values())))
    loss = losses.two_way_distillation_loss(predicted, targets, ContrastForm(0.5, True))
    assert loss.item() == pytest.approx(sum(terms) / len(terms))
    loss.backward()
    assert targets.grad is None
