"""Whitening rows against the differences between an image's views, such as those of size, slant or colour."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize


class Whitening(nn.Module):
    """A linear map of rows that shrinks the directions in which views differ. It changes none until it is fit."""

    matrix: Tensor

    def __init__(self, width: int):
        super().__init__()
        self.register_buffer("matrix", torch.eye(width))

    @torch.no_grad()
    def fit(self, rows: Tensor, views: Tensor, ridge: float) -> None:
        """Fit the map to the (N, D) rows of some images, and the (N, views, D) rows of their views."""
        alike = normalize(torch.cat([rows[:, None], views], dim=1), dim=2)
        offsets = (alike - alike.mean(dim=1, keepdim=True)).flatten(0, 1)
        scatter = (offsets.T @ offsets).double()
        identity = torch.eye(len(scatter), dtype=scatter.dtype, device=scatter.device)
        covariance = scatter / scatter.diagonal().mean().clamp_min(1e-8) + ridge * identity
        factor = torch.linalg.cholesky(covariance)
        self.matrix.copy_(torch.linalg.solve_triangular(factor, identity, upper=False).T)

    def forward(self, rows: Tensor) -> Tensor:
        return normalize(rows @ self.matrix, dim=-1)
