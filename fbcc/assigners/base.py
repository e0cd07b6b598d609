"""The interface between an assigner and a model. Shapes: B images, P parts over all tasks."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fbcc.basics.errors import BadInput
from fbcc.data.batches import TaskImages
from fbcc.methods.base import Method


class Scores(NamedTuple):
    log_scores: Tensor
    """(B, P). The largest is the image's part when its task is unknown."""
    remoteness: Tensor | None = None
    """(B, P) distances in units of each part's radius, if the assigner can tell."""


class Assigner(nn.Module):
    """It is handed the method in each call and never holds it, so their tensors are stored apart.

    In training, only `start_task` adds or resizes tensors. Each of its hooks runs right after the method's.
    """

    corrections = 0
    """How many parts a user's corrections have added. Their scores come last, the first one's at the very end."""

    def __init__(self, method: Any):
        super().__init__()

    def start_task(self, method: Any) -> None:
        """Make room for the task's parts."""

    def finish_task(self, method: Any, images: TaskImages) -> None:
        """Fit them. `images.replayed` holds the images that the method had kept before this task."""

    def end_task(self) -> None:
        """Drop whatever only a task in progress needs. It runs on every worker, and on a model that is loaded."""

    def forward(self, method: Any, images: Tensor) -> Scores:
        raise NotImplementedError

    def make_room_for_corrections(self, count: int) -> None:
        """Only an assigner that overrides this and `correct` can be corrected."""
        raise NotImplementedError

    def correct(self, method: Any, images: Tensor, towards: int, exactly: bool) -> None:
        """Fit the newest correction to a few images. Unless `exactly`, it leans `towards` that part."""
        raise NotImplementedError

    def parameter_counts(self) -> dict[str, int]:
        """Added to the method's."""
        return {}


@torch.no_grad()
def feature_width(method: Method) -> int:
    channels, size, _ = method.setup.shape
    features = method.eval().embed(torch.zeros(2, channels, size, size))
    method.train()
    if features.shape[:-1] != (2,):
        raise BadInput(f"{method.settings.name} embeds 2 images in the shape {tuple(features.shape)}, not (2, width)")
    return features.shape[1]
