"""All of prediction as one module that ONNX can express, from a batch of photos to their clusters."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fbcc.clustering.gaussians import Gaussians
from fbcc.data.images.shape import LEVELS, Shape
from fbcc.model.model import Model
from fbcc.model.trimming import for_prediction
from fbcc.networks.shortcuts import SmallMapConv2d

LUMA = (0.299, 0.587, 0.114)  # Pillow's weights for turning colour to grey.


class Graph(nn.Module):
    numbers: Tensor

    def __init__(self, model: Model):
        super().__init__()
        self.model = for_prediction(model).cpu().eval()
        self.backbone = deepcopy(model.backbone.network).cpu() if model.backbone else nn.Identity()
        self.register_buffer("numbers", torch.tensor([cluster.number for cluster in model.table.clusters]))
        for module in self.model.modules():
            if isinstance(module, Gaussians):
                module.prepare_for_export()
            if isinstance(module, SmallMapConv2d):
                module.__class__ = nn.Conv2d  # type: ignore[assignment]

    def forward(self, given: Tensor) -> tuple[Tensor, ...]:
        """The cluster, its confidence, every cluster's probability, and if the model can tell, `unfamiliar`."""
        shape = self.model.shape
        inputs = self.backbone(_squared(given, shape) / 255) if isinstance(shape, Shape) else given
        with PlainOperations():
            scores, remoteness = self.model(inputs)
        probabilities = scores.softmax(dim=1)
        answer = self.numbers[scores.argmax(dim=1)], probabilities.amax(dim=1), probabilities
        return answer if remoteness is None else (*answer, remoteness.amin(dim=1) > 1)


def _squared(photos: Tensor, shape: Shape) -> Tensor:
    """`squared` for (B, H, W, 3) bytes. Like Pillow, it rounds to bytes after each of its two passes."""
    images = photos.permute(0, 3, 1, 2).float()
    if shape.channels == 1:
        images = (images * torch.tensor(LUMA)[:, None, None]).sum(dim=1, keepdim=True).round()
    rows, columns = (torch.arange(photos.shape[axis]) + 0.5 for axis in (1, 2))
    down, across = (_bicubic(own, other[-1] + 0.5, shape) for own, other in ((rows, columns), (columns, rows)))
    behind = LEVELS[shape.framing.background]  # Padding has no weights, and so comes out as this.
    images = ((images - behind) @ across.T + behind).round().clamp(0, 255)
    return (down @ (images - behind) + behind).round().clamp(0, 255)


def _bicubic(centres: Tensor, other_side: Tensor, shape: Shape) -> Tensor:
    """(size, pixels) weights that scale one side of an image. The kernel widens when it shrinks it."""
    side = centres[-1] + 0.5
    if shape.framing.fit == "crop":
        taken, filled = torch.minimum(side, other_side), side.new_full((), shape.size)
    else:
        taken, filled = side, (side * shape.size / torch.maximum(side, other_side)).round().clamp_min(1)
    places = torch.arange(shape.size)[:, None] + 0.5 - ((shape.size - filled) / 2).floor()
    x = (centres - (side - taken) / 2 - places * taken / filled).abs() / (taken / filled).clamp_min(1)
    weights = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2) * (x < 2)
    return torch.where((places > 0) & (places < filled), weights / weights.sum(dim=1, keepdim=True), 0)


class PlainOperations(TorchFunctionMode):
    """Writes what ONNX lacks, or defines differently, as matrix products."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if function is torch.cdist:
            return _distances(*arguments[:2])
        return function(*arguments, **options or {})


def _distances(points: Tensor, others: Tensor) -> Tensor:
    middle = others.mean(dim=0)  # Near the origin, the three terms cancel less.
    points, others = points - middle, others - middle
    squares = points.square().sum(dim=-1, keepdim=True) - 2 * points @ others.T + others.square().sum(dim=-1)
    return squares.clamp_min(0).sqrt()
