"""The losses of FBCC (Sadeghi, Wang, Armanfard, arXiv 2405.19234). Most rest on one contrastive form.

Shapes: 2 views, B images, D values in an embedding, K clusters, P prototypes. Inputs are float32.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize


class ContrastForm(NamedTuple):
    """The variant of InfoNCE that a loss uses.

    The paper prints (1, False). Its authors ran (0.5, True) for images and (1, True) for clusters.
    """

    temperature: float
    positive_in_denominator: bool


def info_nce_loss(
    anchors: Tensor,
    positives: Tensor,
    form: ContrastForm,
    extra_negatives: Tensor | None = None,
    *,
    by_cosine: bool = True,
) -> Tensor:
    """Return the mean over (2, B, D) anchors of -log(similarity to the positive / summed similarity to the negatives).

    An anchor's negatives are the positives of every other image, in both views, and `extra_negatives` (P, D).
    """
    images = anchors.shape[1]
    keys = positives.flatten(0, 1)
    if extra_negatives is not None:
        keys = torch.cat([keys, extra_negatives])
    queries = anchors.flatten(0, 1)
    if by_cosine:
        queries, keys = normalize(queries, dim=1), normalize(keys, dim=1)
    logits = queries @ keys.T / form.temperature
    if len(keys) == 2:
        return 0 * logits.sum()  # Nothing to contrast with; the printed form would take log 0.

    row = torch.arange(2 * images, device=logits.device)[:, None]
    column = torch.arange(len(keys), device=logits.device)
    left_out = column == (row + images) % (2 * images)
    if not form.positive_in_denominator:
        left_out = left_out | (column == row)
    return (logits.masked_fill(left_out, -torch.inf).logsumexp(dim=1) - logits.diagonal()).mean()


def instance_contrast(embeddings: Tensor, prototypes: Tensor | None, form: ContrastForm) -> Tensor:
    """Return L_con (eq. 1-2): an image's two views attract; other images and earlier tasks' prototypes repel."""
    return info_nce_loss(embeddings, embeddings.flip(0), form, prototypes)


def distillation_loss(embeddings: Tensor, targets: Tensor, form: ContrastForm) -> Tensor:
    """Return one student's part of L_dis (eq. 3-4), and L_stu's contrast (eq. 9). The positive is the same view."""
    return info_nce_loss(embeddings, targets.detach(), form)


def two_way_distillation_loss(embeddings: Tensor, targets: Tensor, form: ContrastForm) -> Tensor:
    """Return `distillation_loss` as the authors ran it, on plain dot products.

    Within each view, an embedding and its target are a pair, as an image's two views are in L_con.
    """
    pairs = torch.stack([embeddings, targets.detach()], dim=1)
    return torch.stack([info_nce_loss(pair, pair.flip(0), form, by_cosine=False) for pair in pairs]).mean()


def cluster_contrast(probabilities: Tensor, form: ContrastForm) -> Tensor:
    """Return L_clu before the entropy (eq. 5): each column of the (2, B, K) probabilities attracts its other view."""
    columns = probabilities.transpose(1, 2)
    return info_nce_loss(columns, columns.flip(0), form)


def entropy(probabilities: Tensor) -> Tensor:
    """Return H (eq. 6): the entropy of the batch's mean (2, B, K) probabilities, summed over the views."""
    sizes = probabilities.mean(dim=1)
    return -(sizes * sizes.clamp_min(torch.finfo(sizes.dtype).tiny).log()).sum()


def entropy_with_slack(probabilities: Tensor, slack: float) -> Tensor:
    """Return H, except that a cluster may be `slack` times larger or smaller than an even share at no cost.

    H is log K less the divergence of the sizes from even shares. This measures it from the nearest allowed sizes.
    """
    if slack == 1:
        return entropy(probabilities)
    clusters = probabilities.shape[2]
    sizes = probabilities.mean(dim=1).clamp_min(torch.finfo(probabilities.dtype).tiny)
    allowed = sizes.detach().clamp(1 / (slack * clusters), slack / clusters)
    divergence = (sizes * (sizes / allowed).log() - sizes + allowed).sum(dim=1)
    return (math.log(clusters) - divergence).sum()


def task_membership_loss(logits: Tensor, columns: slice) -> Tensor:
    """Return the negative log of the probability that all heads' (2, B, K) logits give to the task's `columns`."""
    return (logits.logsumexp(dim=2) - logits[..., columns].logsumexp(dim=2)).mean()


def cassle_distillation_loss(predictions: Tensor, targets: Tensor, temperature: float) -> Tensor:
    """Return CaSSLe's contrastive distillation (Fini et al., arXiv 2112.04215) between (2, B, D) embeddings.

    Unlike `distillation_loss` it is symmetric, and an image's other view counts as a negative.
    """
    logits = normalize(predictions.flatten(0, 1), dim=1) @ normalize(targets.detach().flatten(0, 1), dim=1).T
    diagonal = torch.arange(len(logits), device=logits.device)
    return (cross_entropy(logits / temperature, diagonal) + cross_entropy(logits.T / temperature, diagonal)) / 2


def soft_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Return each image's cross-entropy between two (2, B, K) outputs of one head, with the targets held fixed."""
    return -(targets.detach().float().softmax(dim=2) * logits.float().log_softmax(dim=2)).sum(dim=2)
