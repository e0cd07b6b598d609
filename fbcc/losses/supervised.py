"""Losses that use labels, and the distillations that go with them. Shapes: V views, K prototypes, D values.

Embeddings and prototypes are unit vectors.
"""

import math

import torch
from torch import Tensor

BASE_TEMPERATURE = 0.07
"""The code of Co2L and FNC2 scales its contrast by temperature / this. That sets its balance with distillation."""


def simplex(count: int, width: int) -> Tensor:
    """(K, D) unit vectors, each pair at the cosine -1 / (K - 1), at a random rotation. Needs K <= D + 1."""
    corners = torch.eye(count, dtype=torch.float64) - 1 / count
    flat = corners @ torch.linalg.qr(corners[:, :-1]).Q  # The corners span only K - 1 dimensions.
    rotation = torch.linalg.qr(torch.randn(width, count - 1, dtype=torch.float64)).Q
    return (math.sqrt(count / (count - 1)) * flat @ rotation.T).float()


def supervised_contrast(embeddings: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """(V,) SupCon (Khosla et al., arXiv 2004.11362): how well each view picks the others of its class."""
    log_choices = _among_others(embeddings @ embeddings.T / temperature).log_softmax(dim=1)
    return -_mean_where(_among_others(labels[:, None] == labels), log_choices)


def focal_contrast(
    embeddings: Tensor, labels: Tensor, prototypes: Tensor, old_classes: int, temperature: float, gamma: int
) -> Tensor:
    """(V,) FNC2: each view picks the others of its class and its prototype. Old prototypes stand in for old images."""
    to_views = _among_others(embeddings @ embeddings.T / temperature)
    to_prototypes = embeddings @ prototypes.T / temperature
    log_denominator = torch.cat([to_views, to_prototypes[:, :old_classes]], dim=1).logsumexp(dim=1, keepdim=True)
    log_choices = torch.cat([to_views, to_prototypes.gather(1, labels[:, None])], dim=1) - log_denominator
    positives = torch.cat([_among_others(labels[:, None] == labels), torch.ones_like(labels[:, None]).bool()], dim=1)
    return -_mean_where(positives, (1 - log_choices.exp()) ** gamma * log_choices)


def asymmetric(losses: Tensor, anchors: Tensor, temperature: float) -> Tensor:
    """One loss from each view's. Only `anchors` count, so stored images serve only as negatives."""
    return temperature / BASE_TEMPERATURE * (losses * anchors).mean()


def instance_relations(ours: Tensor, past: Tensor, temperature: float, past_temperature: float) -> Tensor:
    """IRD: each view should choose among the others as it did in the past model."""
    return _cross_entropy(_among_others(ours @ ours.T) / temperature, _among_others(past @ past.T) / past_temperature)


def prototype_relations(
    ours: Tensor, past: Tensor, prototypes: Tensor, temperature: float, past_temperature: float
) -> Tensor:
    """S-PRD: each view should choose among the prototypes as it did in the past model."""
    return _cross_entropy(ours @ prototypes.T / temperature, past @ prototypes.T / past_temperature)


def contrastive_relations(ours: Tensor, teachers: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """OCD-Net's CRD: the teacher's embedding of an image picks ours of its class, the image itself included."""
    log_choices = (teachers.detach() @ ours.T / temperature).log_softmax(dim=1)
    return -_mean_where(labels[:, None] == labels, log_choices).mean()


def logit_error(logits: Tensor, targets: Tensor) -> Tensor:
    """(V,) squared errors. They are means over the logits: a sum would multiply their weight by K."""
    return (logits - targets.detach()).square().mean(dim=1)


def _among_others(square: Tensor) -> Tensor:
    """(V, V - 1): without the diagonal."""
    views = len(square)
    return square.flatten()[1:].view(views - 1, views + 1)[:, :-1].reshape(views, views - 1)


def _mean_where(chosen: Tensor, values: Tensor) -> Tensor:
    return values.where(chosen, 0).sum(dim=1) / chosen.sum(dim=1)


def _cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return torch.nn.functional.cross_entropy(logits, targets.detach().softmax(dim=1))
