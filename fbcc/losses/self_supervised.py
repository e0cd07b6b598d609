"""The losses of the rivals' base methods. Shapes: 2 views, B images, D values in an embedding."""

import torch
from torch import Tensor
from torch.nn.functional import batch_norm, cosine_similarity, kl_div, normalize

REDUNDANCY_WEIGHT = 0.005


def barlow_twins(first: Tensor, second: Tensor) -> Tensor:
    """Return how far two (B, D) embeddings' cross-correlation is from the identity (Zbontar et al., 2103.03230)."""
    first, second = (batch_norm(embeddings, None, None, training=True) for embeddings in (first, second))
    correlation = first.T @ second / len(first)
    diagonal = correlation.diagonal()
    return (1 - diagonal).square().sum() + REDUNDANCY_WEIGHT * (correlation.square().sum() - diagonal.square().sum())


def mean_cosine_similarity(predictions: Tensor, targets: Tensor) -> Tensor:
    """Return the mean cosine between predictions and fixed targets. SimSiam and BYOL both maximise it."""
    return cosine_similarity(predictions, targets.detach(), dim=-1).mean()


def queue_contrast(queries: Tensor, keys: Tensor, queue: Tensor, temperature: float) -> Tensor:
    """Return MoCo's loss (He et al., arXiv 1911.05722) on unit vectors: each query picks its key among the queue's."""
    logits = torch.cat([(queries * keys).sum(dim=1, keepdim=True), queries @ queue.T], dim=1) / temperature
    return -logits.log_softmax(dim=1)[:, 0].mean()


def relation_log_probabilities(augmented: Tensor, plain: Tensor, temperature: float) -> Tensor:
    """Return the (B, B) log-probabilities with which each augmented image picks each plain one."""
    return (normalize(augmented, dim=1) @ normalize(plain, dim=1).T / temperature).log_softmax(dim=1)


def relation_distillation(current: Tensor, targets: Tensor) -> Tensor:
    """Return the mean Kullback-Leibler divergence of two `relation_log_probabilities`, with the targets held fixed."""
    return kl_div(current, targets.detach(), reduction="batchmean", log_target=True)
