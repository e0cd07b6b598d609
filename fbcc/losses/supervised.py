"""Losses that use labels, and the distillations that go with them. Shapes: V views, K prototypes, D values.

Embeddings and prototypes are unit vectors.
"""

import math

import torch
from torch import Tensor

BASE_TEMPERATURE = 0.07
"""The divisor of the temperature by which Co2L's and FNC2's code scales the contrast against the distillation."""


def random_simplex(count: int, width: int) -> Tensor:
    """Return (K, D) unit vectors, each pair at the cosine -1 / (K - 1), at a random rotation. Needs K <= D + 1."""
    corners = torch.eye(count, dtype=torch.float64) - 1 / count
    flat = corners @ torch.linalg.qr(corners[:, :-1]).Q  # The corners span only K - 1 dimensions.
    rotation = torch.linalg.qr(torch.randn(width, count - 1, dtype=torch.float64)).Q
    return (math.sqrt(count / (count - 1)) * flat @ rotation.T).float()


def supervised_contrast(embeddings: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """Return each view's SupCon loss (Khosla et al., arXiv 2004.11362), for picking the others of its class."""
    log_probabilities = _drop_diagonal(embeddings @ embeddings.T / temperature).log_softmax(dim=1)
    return -_mean_where(_drop_diagonal(labels[:, None] == labels), log_probabilities)


def focal_contrast(
    embeddings: Tensor, labels: Tensor, prototypes: Tensor, old_classes: int, temperature: float, gamma: int
) -> Tensor:
    """Return each view's FNC2 loss, for picking the others of its class and its prototype.

    Old prototypes stand in for old images.
    """
    to_views = _drop_diagonal(embeddings @ embeddings.T / temperature)
    to_prototypes = embeddings @ prototypes.T / temperature
    log_denominator = torch.cat([to_views, to_prototypes[:, :old_classes]], dim=1).logsumexp(dim=1, keepdim=True)
    log_probabilities = torch.cat([to_views, to_prototypes.gather(1, labels[:, None])], dim=1) - log_denominator
    positives = torch.cat([_drop_diagonal(labels[:, None] == labels), torch.ones_like(labels[:, None]).bool()], dim=1)
    return -_mean_where(positives, (1 - log_probabilities.exp()) ** gamma * log_probabilities)


def average_over_anchors(losses: Tensor, is_anchor: Tensor, temperature: float) -> Tensor:
    """Reduce the views' losses to one. Only anchors count, so stored images serve only as negatives."""
    return temperature / BASE_TEMPERATURE * (losses * is_anchor).mean()


def instance_relation_loss(current: Tensor, past: Tensor, temperature: float, past_temperature: float) -> Tensor:
    """Return IRD: each view should choose among the others as it did in the past model."""
    logits = _drop_diagonal(current @ current.T) / temperature
    return _soft_cross_entropy(logits, _drop_diagonal(past @ past.T) / past_temperature)


def prototype_relation_loss(
    current: Tensor, past: Tensor, prototypes: Tensor, temperature: float, past_temperature: float
) -> Tensor:
    """Return S-PRD: each view should choose among the prototypes as it did in the past model."""
    return _soft_cross_entropy(current @ prototypes.T / temperature, past @ prototypes.T / past_temperature)


def contrastive_relation_loss(student: Tensor, teacher: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """Return OCD-Net's CRD: the teacher's embedding of an image picks the student's of its class, itself included."""
    log_probabilities = (teacher.detach() @ student.T / temperature).log_softmax(dim=1)
    return -_mean_where(labels[:, None] == labels, log_probabilities).mean()


def logit_error(logits: Tensor, targets: Tensor) -> Tensor:
    """Return each view's squared error. It is a mean over the logits: a sum would multiply its weight by K."""
    return (logits - targets.detach()).square().mean(dim=1)


def _drop_diagonal(square: Tensor) -> Tensor:
    """Return a (V, V) matrix as (V, V - 1)."""
    views = len(square)
    return square.flatten()[1:].view(views - 1, views + 1)[:, :-1].reshape(views, views - 1)


def _mean_where(mask: Tensor, values: Tensor) -> Tensor:
    return values.where(mask, 0).sum(dim=1) / mask.sum(dim=1)


def _soft_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return torch.nn.functional.cross_entropy(logits, targets.detach().softmax(dim=1))
