"""Estimating how features move when a network trains on, from the same images before and after."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


def fit_linear_drift(pairs: Iterable[tuple[Tensor, Tensor]], ridge: float) -> Tensor:
    """Return the (D, D) matrix W that best gives `after` = `before` @ W over chunks of (N, D) pairs.

    It is pulled towards the identity with `ridge` times the mean second moment, so directions in which the images
    say nothing stay as they were.
    """
    moments: Any = 0
    change: Any = 0
    for before, after in pairs:
        moments = moments + before.T @ before
        change = change + before.T @ (after - before)
    return torch.eye(len(moments), device=moments.device) + solve_ridge(moments, change, ridge)


def solve_ridge(moments: Tensor, targets: Tensor, ridge: float) -> Tensor:
    """Solve the normal equations, with a penalty of `ridge` times the mean second moment."""
    penalty = (ridge * moments.diagonal().mean()).clamp_min(1e-12)
    return torch.linalg.solve(moments + penalty * torch.eye(len(moments), device=moments.device), targets)
