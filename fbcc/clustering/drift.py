"""How features move when a network trains on, judged from the same images before and after."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


def linear_drift(pairs: Iterable[tuple[Tensor, Tensor]], pull: float) -> Tensor:
    """The (D, D) matrix W that best gives `after` = `before` @ W over chunks of (N, D) pairs.

    It is pulled towards the identity with `pull` times the mean second moment, so directions in which the images
    say nothing stay as they were.
    """
    moments: Any = 0
    change: Any = 0
    for before, after in pairs:
        moments, change = moments + before.T @ before, change + before.T @ (after - before)
    return torch.eye(len(moments), device=moments.device) + ridge_solution(moments, change, pull)


def ridge_solution(moments: Tensor, targets: Tensor, strength: float) -> Tensor:
    penalty = (strength * moments.diagonal().mean()).clamp_min(1e-12)
    return torch.linalg.solve(moments + penalty * torch.eye(len(moments), device=moments.device), targets)
