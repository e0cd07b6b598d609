"""Networks that gradients do not move."""

from copy import deepcopy
from typing import Self, TypeVar

import torch
from torch import nn

M = TypeVar("M", bound=nn.Module)


class Frozen(nn.Sequential):
    """Modules that never change again: no gradients, and no updates to batch statistics."""

    def __init__(self, *modules: nn.Module):
        super().__init__(*modules)
        self.zero_grad()
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)


def copy_without_gradients(network: M) -> M:
    """Return a copy without gradients that, unlike a `Frozen` one, normalises by each training batch."""
    copy = deepcopy(network)
    copy.zero_grad()
    return copy.requires_grad_(False)


@torch.no_grad()
def update_moving_average(average: nn.Module, network: nn.Module, momentum: float) -> None:
    """Move a frozen copy towards `network`, batch statistics included (Cai et al., arXiv 2101.08482).

    The copy then never normalises by its batch, so no shuffling between workers is needed to hide a positive pair.
    """
    for averaged, current in zip(average.state_dict().values(), network.state_dict().values(), strict=True):
        if averaged.is_floating_point():
            averaged.lerp_(current, 1 - momentum)
