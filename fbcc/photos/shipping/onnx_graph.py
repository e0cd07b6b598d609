"""All of prediction as one module that ONNX can express, from a batch of photos to their clusters."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fbcc.clustering.gaussians import Gaussians
from fbcc.data.images.shape import BACKGROUND_LEVELS, Shape
from fbcc.model.model import Model
from fbcc.model.trimming import trim_for_prediction
from fbcc.networks.small_maps import SmallMapConv2d

LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # Pillow's weights for turning colour to grey.


class PredictionGraph(nn.Module):
    numbers: Tensor

    def __init__(self, model: Model):
        super().__init__()
        self.model = trim_for_prediction(model).cpu().eval()
        self.backbone = deepcopy(model.backbone.network).cpu() if model.backbone else nn.Identity()
        self.register_buffer("numbers", torch.tensor([cluster.number for cluster in model.table.clusters]))
        for module in self.model.modules():
            if isinstance(module, Gaussians):
                module.prepare_for_export()
            if isinstance(module, SmallMapConv2d):
                module.__class__ = nn.Conv2d  # type: ignore[assignment]

    def forward(self, batch: Tensor) -> tuple[Tensor, ...]:
        """Return the cluster, its confidence, every cluster's probability, and if the model can tell, `unfamiliar`."""
        shape = self.model.shape
        if isinstance(shape, Shape):
            inputs = self.backbone(_to_square(batch, shape) / 255)
        else:
            inputs = nn.functional.normalize(batch, dim=1) - batch.new_tensor(shape.offset) if shape.offset else batch
        with OnnxCompatibleMode():
            scores, remoteness = self.model(inputs)
        probabilities = scores.softmax(dim=1)
        outputs = self.numbers[scores.argmax(dim=1)], probabilities.amax(dim=1), probabilities
        return outputs if remoteness is None else (*outputs, remoteness.amin(dim=1) > 1)


def _to_square(photos: Tensor, shape: Shape) -> Tensor:
    """Crop or pad (B, H, W, 3) bytes as decoding does. Like Pillow, round to bytes after each of the two passes."""
    images = photos.permute(0, 3, 1, 2).float()
    if shape.channels == 1:
        images = (images * torch.tensor(LUMA_WEIGHTS)[:, None, None]).sum(dim=1, keepdim=True).round()
    row_centres = torch.arange(photos.shape[1]) + 0.5
    column_centres = torch.arange(photos.shape[2]) + 0.5
    row_weights = _compute_bicubic_weights(row_centres, column_centres[-1] + 0.5, shape)
    column_weights = _compute_bicubic_weights(column_centres, row_centres[-1] + 0.5, shape)
    background = BACKGROUND_LEVELS[shape.framing.background]  # Padding has no weights, and so comes out as this.
    images = ((images - background) @ column_weights.T + background).round().clamp(0, 255)
    return (row_weights @ (images - background) + background).round().clamp(0, 255)


def _compute_bicubic_weights(centres: Tensor, other_side: Tensor, shape: Shape) -> Tensor:
    """Return the (size, pixels) weights that scale one side of an image. The kernel widens when it shrinks it."""
    side = centres[-1] + 0.5
    if shape.framing.fit == "crop":
        source_length = torch.minimum(side, other_side)
        target_length = side.new_full((), shape.size)
    else:
        source_length = side
        target_length = (side * shape.size / torch.maximum(side, other_side)).round().clamp_min(1)
    positions = torch.arange(shape.size)[:, None] + 0.5 - ((shape.size - target_length) / 2).floor()
    offsets = centres - (side - source_length) / 2 - positions * source_length / target_length
    x = offsets.abs() / (source_length / target_length).clamp_min(1)
    weights = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2) * (x < 2)
    return torch.where((positions > 0) & (positions < target_length), weights / weights.sum(dim=1, keepdim=True), 0)


class OnnxCompatibleMode(TorchFunctionMode):
    """A mode that rewrites what ONNX lacks, or defines differently, as matrix products."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if function is torch.cdist:
            return _compute_distances(*arguments[:2])
        return function(*arguments, **options or {})


def _compute_distances(points: Tensor, others: Tensor) -> Tensor:
    mean = others.mean(dim=0)  # Near the origin, the three terms cancel less.
    points, others = points - mean, others - mean
    squares = points.square().sum(dim=-1, keepdim=True) - 2 * points @ others.T + others.square().sum(dim=-1)
    return squares.clamp_min(0).sqrt()
