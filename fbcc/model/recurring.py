"""Tasks whose kinds may be known ones: how many parts they get, and which cluster each part then belongs to.

On features that never move, the images are split finely and the pieces joined by their means, so no count is needed.
A method that trains must know its parts beforehand. They are proposed, and joined afterwards by their remoteness.
"""

import logging

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from fbcc.assigners.base import Assigner, Scores
from fbcc.assigners.gaussians import SharedGaussians
from fbcc.assigners.split import cover_rare_kinds, of_sample
from fbcc.basics import seeds
from fbcc.data.batches import TaskImages
from fbcc.grouping import joining
from fbcc.grouping.communities import communities
from fbcc.grouping.count import silhouettes
from fbcc.grouping.joining import Homes, Rule
from fbcc.grouping.neighbours import thumbnails
from fbcc.grouping.partition import MOST_IMAGES, k_means
from fbcc.methods.base import Method, columns
from fbcc.model.table import Cluster

log = logging.getLogger(__name__)


def homes_by_means(
    method: Method, assigner: SharedGaussians, known: tuple[Cluster, ...], images: TaskImages, rule: Rule
) -> Homes:
    """Each part's home. The task has one part for each kind that it holds.

    The sample's split into those parts is left in `images.found`, for the assigner to fit.
    """
    if "homes" not in images.found:
        images.found["split"], images.found["homes"] = _split_by_means(method, assigner, known, images, rule)
    return [None if home < 0 else home for home in images.found["homes"].tolist()]


def _split_by_means(
    method: Method, assigner: SharedGaussians, known: tuple[Cluster, ...], images: TaskImages, rule: Rule
) -> tuple[Tensor, Tensor]:
    cover_rare_kinds(method, images)
    features, seed = of_sample(method.embed, images).cpu(), seeds.derive(*images.name)
    groups = communities(features, seed)
    if rule.new and groups.max() < rule.new:  # Too coarse for the count that was given.
        groups = k_means(features, min(len(features), 2 * rule.new), seed).unique(return_inverse=True)[1]

    means, sizes = assigner.density.means.cpu(), assigner.density.sizes.cpu()
    # The middle of a cluster that a user merged may lie far from all its images, so each part stands for itself.
    kinds = [(column, parts) for column, cluster in enumerate(known) for parts in _kinds(cluster)]
    owned, members = [parts for _, parts in kinds], one_hot(groups).float()
    sums = torch.stack([*(sizes[parts] @ means[parts] for parts in owned), *(members.T @ features)])
    counts = torch.stack([*(sizes[parts].sum() for parts in owned), *members.sum(dim=0)])
    homes = joining.by_means(sums, counts, len(kinds), rule)
    places = [*(column for column, _ in kinds), *range(len(known), len(known) + len(homes))]

    keys = torch.tensor([-1 - group if home is None else home for group, home in enumerate(homes)])
    parts, assigned = keys[groups].unique(return_inverse=True)
    return assigned.to(images.device), torch.tensor([-1 if key < 0 else places[key] for key in parts.tolist()])


def _kinds(cluster: Cluster) -> list[list[int]]:
    return [[part] for part in cluster.parts] if cluster.merged else [list(cluster.parts)]


def proposed_parts(method: Method, images: TaskImages, rule: Rule) -> int:
    """A teacher that has yet to learn these images describes them poorly, so unless it is pretrained, thumbnails do."""
    scores = silhouettes(
        of_sample(method.embed if method.setup.teacher.pretrained else thumbnails, images), method.setup.seed
    )
    return max(max(scores, key=scores.__getitem__, default=1), rule.new or 1)


def homes_by_remoteness(
    method: Method, assigner: Assigner, known: tuple[Cluster, ...], images: TaskImages, rule: Rule
) -> Homes:
    own = columns(method.clusters, method.task)
    scored: list[Scores] = [assigner(method, chunk) for chunk in images.plain(MOST_IMAGES)]
    if not (distances := [each.remoteness for each in scored if each.remoteness is not None]):
        if known:
            log.warning(
                "%s cannot tell a known kind with this assignment, so every cluster is new", method.settings.name
            )
        return list(range(len(known), len(known) + method.clusters[-1]))

    remoteness, assigned = (
        torch.cat(distances).cpu(),
        torch.cat([each.log_scores[:, own] for each in scored]).argmax(dim=1).cpu(),
    )
    sizes = assigned.bincount(minlength=method.clusters[-1])
    medians = torch.stack(
        [remoteness[assigned == part if size else slice(None)].median(dim=0).values for part, size in enumerate(sizes)]
    )
    to_known = torch.zeros(len(sizes), len(known))
    for column, cluster in enumerate(known):
        to_known[:, column] = medians[:, list(cluster.parts)].amin(dim=1)
    return joining.by_remoteness(to_known, medians[:, own], sizes, rule)
