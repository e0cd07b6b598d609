"""Made-up rows of earlier clusters, for a method on rows that trains all its heads together. No real row is kept."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.special import ndtri

from fbcc.clustering.gaussians import PooledGaussians
from fbcc.clustering.partition import MAX_SAMPLE_SIZE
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
        """Draw as many rows as the global batch has, with their labels. Every cluster with images is equally likely.

        The batch's own draws decide both, so every worker gets the same, and so does a step that is captured.
        """
        density = self.density
        noise_draws, label_draws = batch.draws
        filled_so_far = (density.sizes > 0).cumsum(dim=0)
        labels = torch.searchsorted(filled_so_far, (label_draws[:, 0] * filled_so_far[-1]).long(), right=True)
        noise = ndtri(noise_draws.clamp_min(1e-6))
        offsets = noise * density.factor.norm(dim=1) if self.diagonal else noise @ density.factor.T
        return density.means[labels] + offsets, labels

    def fit(self, inputs: TaskInputs, classifier: nn.Module, columns: slice) -> None:
        """Fit the task's Gaussians, which are in `columns`, to the labels that `classifier` gives its rows."""
        rows = normalize(inputs.take(inputs.sample_indices(MAX_SAMPLE_SIZE)), dim=1)
        self.density.add(rows, classifier(rows).argmax(dim=1), range(columns.start, columns.stop))
