import math
from itertools import product

import pytest
import torch

from fbcc.losses.self_labelling import sinkhorn, swapped_prediction, weighted_mutual_information


def drawn(*shape):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(sum(shape)), dtype=torch.float64)


def literal_sinkhorn(scores, epsilon, iterations):
    rows, clusters = scores.shape
    plan = (scores / epsilon).exp()
    for _ in range(iterations):
        plan = plan / plan.sum(dim=0) / clusters
        plan = plan / plan.sum(dim=1, keepdim=True) / rows
    return rows * plan


@pytest.mark.parametrize("rows", [1, 2, 9])
def test_each_view_predicts_the_others_balanced_assignment(rows):
    cosines, total = drawn(2, rows, 3), 0
    for view in (0, 1):
        targets = literal_sinkhorn(cosines[1 - view], 0.05, 3)
        total -= (targets * (cosines[view] / 0.1).softmax(dim=1).log()).sum()
    torch.testing.assert_close(swapped_prediction(cosines, 0.1, 0.05, 3), total / (2 * rows))


def test_sinkhorn_shares_out_rows_that_all_prefer_one_cluster():
    scores = torch.tensor([[1.0, 0.0], [1.0, 0.1], [1.0, 0.8], [1.0, 0.9]])
    assert sinkhorn(scores, 0.05, 50).argmax(dim=1).tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("rows", [1, 5])
def test_temis_loss(rows):
    heads, clusters, beta = 3, 4, 0.6
    student, teacher = drawn(2, 2, rows, heads, clusters).softmax(dim=-1)
    prior = drawn(heads, clusters).softmax(dim=-1)
    expected = [0.0] * heads
    for head, row, view in product(range(heads), range(rows), (0, 1)):
        weight = sum(float(teacher[0, row, other] @ teacher[1, row, other]) for other in range(heads)) / heads
        terms = (student[view, row, head] * teacher[1 - view, row, head]) ** beta / prior[head]
        expected[head] -= weight * math.log(terms.sum()) / (2 * rows)
    assert weighted_mutual_information(student.log(), teacher.log(), prior, beta).tolist() == pytest.approx(expected)
