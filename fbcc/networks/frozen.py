"""Networks that gradients do not move."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Self, TypeVar

import torch
from torch import Tensor, nn

from fbcc.networks.precision import has_fast_bfloat16

MOST_REMEMBERED_VALUES = 2**27
M = TypeVar("M", bound=nn.Module)


class Frozen(nn.Sequential):
    """Modules that never change again: no gradients, and no updates to batch statistics."""

    def __init__(self, *modules: nn.Module):
        super().__init__(*modules)
        self.zero_grad()
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)


class FixedTeacher(Frozen):
    """A teacher that never trains, so an image's features can be remembered."""

    def __init__(self, teacher: nn.Module):
        super().__init__(teacher)
        self.known: dict[bytes, Tensor] | None = None
        self.fast = False
        """Compute in bfloat16 where that is faster. Never stored, because it changes a few answers."""

    def forward(self, images: Tensor) -> Tensor:
        if self.known is None:
            return self._features(images)
        keys = [hashlib.sha256(image.data).digest() for image in images.cpu().contiguous().numpy()]
        new = {}
        if rows := [row for row, key in enumerate(keys) if key not in self.known]:
            # On the CPU, because a model can change device between two sights of an image.
            features = self._features(images[rows]).cpu()
            new = dict(zip([keys[row] for row in rows], features, strict=True))
            if (len(self.known) + len(new)) * features.shape[1] < MOST_REMEMBERED_VALUES:
                self.known |= new
        return torch.stack([new[key] if key in new else self.known[key] for key in keys]).to(images.device)

    def _features(self, images: Tensor) -> Tensor:
        if not (self.fast and has_fast_bfloat16(images.device)):
            return super().forward(images)
        with torch.autocast(images.device.type, torch.bfloat16):
            return super().forward(images).float()


def fixed_teacher(model: nn.Module) -> FixedTeacher | None:
    return next((each for each in model.modules() if isinstance(each, FixedTeacher)), None)


@contextmanager
def remembering(model: nn.Module) -> Iterator[None]:
    """For as long as this lasts, a fixed teacher embeds each image once."""
    teacher = fixed_teacher(model)
    if teacher is None or teacher.known is not None:
        yield
        return
    teacher.known = {}
    try:
        yield
    finally:
        teacher.known = None


def still_normalising(network: M) -> M:
    """A copy without gradients that, unlike a `Frozen` one, normalises by each training batch."""
    copy = deepcopy(network)
    copy.zero_grad()
    return copy.requires_grad_(False)


@torch.no_grad()
def follow(average: nn.Module, network: nn.Module, momentum: float) -> None:
    """Move a frozen copy towards `network`, batch statistics included (Cai et al., arXiv 2101.08482).

    The copy then never normalises by its batch, so no shuffling between workers is needed to hide a positive pair.
    """
    for ours, theirs in zip(average.state_dict().values(), network.state_dict().values(), strict=True):
        if ours.is_floating_point():
            ours.lerp_(theirs, 1 - momentum)
