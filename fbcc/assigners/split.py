"""Which of a task's images belong together, for the assigners that describe each group with a Gaussian."""

from collections.abc import Callable

import torch
from torch import Tensor

from fbcc.basics import seeds
from fbcc.data.batches import TaskImages, chunk_length
from fbcc.grouping.coverage import covering_rows
from fbcc.grouping.partition import MOST_IMAGES, best_partition
from fbcc.methods.base import Method
from fbcc.methods.fbcc import FBCC
from fbcc.networks.encoder import trunk_of


def split(method: Method, images: TaskImages) -> Tensor:
    """The part of each image in `images.plain(MOST_IMAGES)`. It is found once, however many assigners ask."""
    if "split" not in images.found:
        features, seed = of_sample(method.embed, images), seeds.derive(method.setup.seed, method.task)
        spaces, proposed = [features], []
        if isinstance(method, FBCC) and method.student:
            spaces += [method.projector(features), of_sample(trunk_of(method.student), images)]
            proposed = [method.heads[-1](method.cluster_layer(features)).argmax(dim=1)]
        images.found["split"] = best_partition(spaces, method.clusters[-1], seed, proposed).to(features.device)
    return images.found["split"]


def of_sample(network: Callable[[Tensor], Tensor], images: TaskImages) -> Tensor:
    return torch.cat([network(chunk) for chunk in images.plain(MOST_IMAGES)])


def embedded(network: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    return torch.cat([network(chunk) for chunk in images.split(chunk_length(images.shape[-1]))])


def cover_rare_kinds(method: Method, images: TaskImages) -> None:
    """Choose the sample by looking at every image. For features that never move, which are cheap to ask for again."""

    def features_of(rows: Tensor) -> Tensor:
        return torch.cat([method.embed(chunk) for chunk in images.at(rows)])

    if len(images) > MOST_IMAGES and "sample" not in images.found:
        images.found["sample"] = covering_rows(features_of, len(images), seeds.generator(*images.name, "sample"))
