"""Proposing how many clusters a set of images has."""

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score

from fbcc.basics.errors import BadInput
from fbcc.clustering.partition import MOST_IMAGES, k_means
from fbcc.data.batches import TaskImages
from fbcc.evaluation.label_free import thumbnails
from fbcc.model.model import Model

MOST_CLUSTERS = 20
IMAGES_PER_CLUSTER = 5
COMPONENTS = 12


@torch.no_grad()
def silhouettes(model: Model, images: np.ndarray) -> dict[int, float]:
    """How well k-means separates the images for each K, from -1 to 1. The highest is the proposal.

    A teacher that has yet to learn these images describes them poorly, so unless it is pretrained, thumbnails stand in.
    """
    most = min(MOST_CLUSTERS, len(images) // IMAGES_PER_CLUSTER)
    if most < 2:
        raise BadInput(f"proposing a number of clusters takes {2 * IMAGES_PER_CLUSTER} images, not {len(images)}")
    settings = model.settings
    describe = model.eval().method.embed if settings.teacher.pretrained else thumbnails
    sample = TaskImages(images, settings.augment, model.device, settings.seed, model.task + 1).plain(MOST_IMAGES)
    features = torch.cat([describe(chunk) for chunk in sample]).cpu().numpy()
    if np.ptp(features, axis=0).max() < 1e-6:
        raise BadInput("the images are all alike, so no number of clusters can be proposed")
    points = PCA(min(COMPONENTS, *features.shape), random_state=0).fit_transform(features)
    splits = {count: k_means(torch.from_numpy(points), count, settings.seed) for count in range(2, most + 1)}
    return {count: float(silhouette_score(points, split, metric="cosine")) for count, split in splits.items()}


def proposal(scores: dict[int, float]) -> int:
    return max(scores, key=scores.__getitem__)


def explain(scores: dict[int, float]) -> str:
    chosen = proposal(scores)
    lines = [
        f"{count:3}  {score:5.2f}  {'#' * round(50 * score)}{'  <- proposed' * (count == chosen)}"
        for count, score in scores.items()
    ]
    return "\n".join(["How cleanly the images separate into K clusters (silhouette; higher is cleaner):", *lines])
