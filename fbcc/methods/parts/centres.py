"""Clusters for a method that only learns features."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.functional import pad

from fbcc import seeds
from fbcc.data.batches import TaskImages
from fbcc.methods.base import Method
from fbcc.methods.parts.partition import MOST_IMAGES, fitted_k_means

if TYPE_CHECKING:
    from sklearn.cluster import KMeans

SHARPNESS = 8.0  # Scales confidence, which is not calibrated. It changes no choice.


class NearestCentre(Method):
    """Keeps k-means centres of each task's features as they are when it ends, and predicts the nearest.

    The images are gone after that, so centres stay where they are while the features move on.
    """

    centres: Tensor
    spread: Tensor
    """The mean squared distance from an image to its centre in the newest task."""

    def add_centres(self, width: int) -> None:
        """Call this while building, with the width of `embed`."""
        self.register_buffer("centres", torch.zeros(0, width))
        self.register_buffer("spread", torch.ones(()))

    def start_task(self, clusters: int) -> None:
        super().start_task(clusters)
        self.centres = pad(self.centres, (0, 0, 0, clusters))

    def finish_task(self, images: TaskImages) -> None:
        features = torch.cat([self.embed(chunk) for chunk in images.plain(MOST_IMAGES)])
        model = self.k_means(features)
        self.centres[self.columns(self.task)] = torch.from_numpy(model.cluster_centers_)
        self.spread.fill_(max(model.inertia_ / len(features), 1e-8))

    def k_means(self, points: Tensor) -> "KMeans":
        return fitted_k_means(points, self.clusters[-1], seeds.derive(self.seed, self.task), starts=10)

    def predict(self, images: Tensor) -> Tensor:
        distances = torch.cdist(self.embed(images), self.centres, compute_mode="donot_use_mm_for_euclid_dist")
        return -SHARPNESS * distances.square() / self.spread
