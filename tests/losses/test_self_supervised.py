"""Each loss against its equation, written out with loops."""

import math

import pytest
import torch

from fbcc.losses import self_supervised as losses


def vectors(*shape, seed=0):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def cos(a, b):
    return float(a @ b / (a.norm() * b.norm()))


def barlow(first, second):
    def standardised(column):
        return (column - column.mean()) / math.sqrt(column.var(correction=0) + 1e-5)

    total = 0
    for i, a in enumerate(first.T):
        for j, b in enumerate(second.T):
            correlation = float(standardised(a) @ standardised(b)) / len(first)
            total += (1 - correlation) ** 2 if i == j else 0.005 * correlation**2
    return total


def moco(queries, keys, queue, temperature):
    total = 0
    for query, key in zip(queries, keys, strict=True):
        positive = math.exp(cos(query, key) / temperature)
        total -= math.log(positive / (positive + sum(math.exp(cos(query, other) / temperature) for other in queue)))
    return total / len(queries)


def self_distillation(queries, plain, past_queries, past_plain):
    def chances(query, others, temperature):
        weights = [math.exp(cos(query, other) / temperature) for other in others]
        return [weight / sum(weights) for weight in weights]

    total = 0
    for query, past_query in zip(queries, past_queries, strict=True):
        pairs = zip(chances(past_query, past_plain, 0.04), chances(query, plain, 0.07), strict=True)
        total += sum(target * math.log(target / ours) for target, ours in pairs)
    return total / len(queries)


def test_barlow_twins():
    first, second = vectors(2, 7, 5)
    assert losses.barlow_twins(first, second) == pytest.approx(barlow(first, second))


def test_agreement_holds_its_targets_fixed():
    predictions, targets = (vectors(6, 5, seed=seed).requires_grad_() for seed in (0, 1))
    found = losses.mean_cosine_similarity(predictions, targets)
    assert found.item() == pytest.approx(sum(map(cos, predictions.detach(), targets.detach())) / 6)
    found.backward()
    assert targets.grad is None and predictions.grad.any()


def test_queue_contrast():
    queries, keys, queue = torch.nn.functional.normalize(vectors(3, 6, 5), dim=2)
    assert losses.queue_contrast(queries, keys, queue, 0.2) == pytest.approx(moco(queries, keys, queue, 0.2))


def test_relation_distillation():
    four = vectors(4, 6, 5)
    found = losses.relation_distillation(
        losses.relation_log_probabilities(*four[:2], 0.07), losses.relation_log_probabilities(*four[2:], 0.04)
    )
    assert found == pytest.approx(self_distillation(*four))
