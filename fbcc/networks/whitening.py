"""Whitening rows against the differences between an image's views, such as those of size, slant or colour."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

CENTRING = 0.95
"""The share of the rows' mean that is taken off. The rest leaves a lone image its direction."""


class Whitening(nn.Module):
    """A map of unit rows that shrinks the directions in which views differ. It changes none until it is fitted."""

    offset: Tensor
    """Most of the rows' mean. All views share that, so it would be stretched until every head collapsed."""
    matrix: Tensor

    def __init__(self, width: int):
        super().__init__()
        self.register_buffer("offset", torch.zeros(width))
        self.register_buffer("matrix", torch.eye(width))

    @torch.no_grad()
    def fit(self, rows: Tensor, views: Tensor, ridge: float) -> None:
        """Fit the map to the (N, D) rows of some images, and the (N, views, D) rows of their views."""
        alike = normalize(torch.cat([rows[:, None], views], dim=1), dim=2)
        self.offset.copy_(CENTRING * alike[:, 0].sum(dim=0) / max(1, len(rows)))
        differences = (alike - alike.mean(dim=1, keepdim=True)).flatten(0, 1)
        scatter = (differences.T @ differences).double()
        identity = torch.eye(len(scatter), dtype=scatter.dtype, device=scatter.device)
        covariance = scatter / scatter.diagonal().mean().clamp_min(1e-8) + ridge * identity
        factor = torch.linalg.cholesky(covariance)
        self.matrix.copy_(torch.linalg.solve_triangular(factor, identity, upper=False).T)

    def forward(self, rows: Tensor) -> Tensor:
        return normalize((normalize(rows, dim=-1) - self.offset) @ self.matrix, dim=-1)
