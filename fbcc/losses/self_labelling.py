"""Losses by which heads find clusters among rows. Shapes: 2 views, B rows, H heads, K clusters."""

import torch
from torch import Tensor


@torch.no_grad()
def sinkhorn(scores: Tensor, epsilon: float, iterations: int) -> Tensor:
    """Return soft (..., B, K) assignments that follow the scores, and fill all clusters alike (Cuturi, 2013)."""
    log_assignments = scores / epsilon
    for _ in range(iterations):
        log_assignments = log_assignments.log_softmax(dim=-2).log_softmax(dim=-1)
    return log_assignments.exp()


def swapped_prediction(cosines: Tensor, temperature: float, epsilon: float, iterations: int) -> Tensor:
    """Return the cross-entropy between each view's (2, B, K) prediction and the other view's balanced assignment."""
    targets = sinkhorn(cosines, epsilon, iterations).flip(0)
    return -(targets * (cosines / temperature).log_softmax(dim=2)).sum(dim=2).mean()


def weighted_mutual_information(student: Tensor, teacher: Tensor, prior: Tensor, beta: float) -> Tensor:
    """Return TEMI's loss for each head, from (2, B, H, K) log-probabilities and each head's (H, K) cluster sizes.

    It is the negative pointwise mutual information of a pair, weighted by how sure the teachers are that the pair
    shares a cluster.
    """
    teacher = teacher.detach()
    pair_weights = (teacher[0] + teacher[1]).exp().sum(dim=2).mean(dim=1, keepdim=True)
    information = (beta * (student + teacher.flip(0)) - prior.log()).logsumexp(dim=3)
    return -(pair_weights * information).mean(dim=(0, 1))
