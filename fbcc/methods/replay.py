"""Made-up rows of earlier clusters, for a method on rows that trains all its heads together. No real row is kept."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.special import ndtri

from fbcc.clustering.gaussians import PooledGaussians
from fbcc.clustering.partition import MOST_IMAGES
from fbcc.data.batches import Batch, TaskInputs

SHRINKAGE = 0.01


class Replay(nn.Module):
    """A Gaussian for each cluster's unit rows. All share one covariance, or with `diagonal` only its variances."""

    def __init__(self, width: int, *, diagonal: bool = False):
        super().__init__()
        self.density = PooledGaussians(width, SHRINKAGE)
        self.diagonal = diagonal

    def start_task(self, clusters: int) -> None:
        self.density.grow(clusters)

    def sample(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """As many rows as the global batch has, and their clusters. Every cluster that has images is equally likely.

        The batch's own draws decide both, so every worker gets the same, and so does a step that is captured.
        """
        density, (for_noise, for_choice) = self.density, batch.draws
        filled = (density.sizes > 0).cumsum(dim=0)
        clusters = torch.searchsorted(filled, (for_choice[:, 0] * filled[-1]).long(), right=True)
        noise = ndtri(for_noise.clamp_min(1e-6))
        offsets = noise * density.factor.norm(dim=1) if self.diagonal else noise @ density.factor.T
        return density.means[clusters] + offsets, clusters

    def remember(self, inputs: TaskInputs, head: nn.Module, columns: slice) -> None:
        """Fit the task's Gaussians, which are in `columns`, to the clusters that `head` gives its rows."""
        rows = normalize(inputs.take(inputs.sample(MOST_IMAGES)), dim=1)
        self.density.add(rows, head(rows).argmax(dim=1), range(columns.start, columns.stop))

    def erase(self) -> None:
        self.density.means.zero_()
