"""Cheaper ways for a stock network to compute exactly the same function. Tensors and their names do not change."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from fbcc.networks.encoder import Encoder

LARGEST_SIDE = 2
SEQUENTIAL_CLASSES = (
    "torch.nn.modules.container.Sequential",
    "torchvision.models.resnet.ResNet",
    "timm.models.resnet.ResNet",
)
"""The classes that run their layers in the order in which they hold them: by name, so that no library is imported."""
TRANSFORMER = "timm.models.vision_transformer.VisionTransformer"
BLOCK = "timm.models.vision_transformer.Block"


def take_shortcuts(model: nn.Module) -> None:
    for encoder in _find_stock_encoders(model):
        for layer in encoder.modules():
            if type(layer) is nn.Conv2d and _is_ordinary(layer):
                layer.__class__ = SmallMapConv2d
            if _get_class_name(layer) in SEQUENTIAL_CLASSES:
                _pool_first(layer)


def convert_to_channels_last(model: nn.Module) -> None:
    for encoder in _find_stock_encoders(model):
        encoder.to(memory_format=torch.channels_last)


def skip_unused_tokens(network: nn.Module) -> None:
    """Skip all other tokens after the last attention of a transformer that reads only its class token."""
    transformers: list[Any] = [module for module in network.modules() if _get_class_name(module) == TRANSFORMER]
    for transformer in transformers:
        last = transformer.blocks[-1]
        if transformer.global_pool == "token" and _get_class_name(last) == BLOCK:
            # The block adds their one output to every token, of which the others are never read.
            last.attn.proj.register_forward_pre_hook(_keep_class_token)
            last.norm2.register_forward_pre_hook(_keep_class_token)


def _keep_class_token(layer: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    return inputs[0][:, :1]


def _get_class_name(module: nn.Module) -> str:
    return f"{type(module).__module__}.{type(module).__name__}"


def _find_stock_encoders(model: nn.Module) -> list[Encoder]:
    return [module for module in model.modules() if isinstance(module, Encoder) and module.stock]


def _is_ordinary(layer: nn.Conv2d) -> bool:
    square = all(len(set(pair)) == 1 for pair in (layer.kernel_size, layer.stride, layer.padding))
    return square and (layer.groups, layer.dilation, layer.padding_mode) == (1, (1, 1), "zeros")


def _pool_first(layers: nn.Module) -> None:
    """Move max pooling before its ReLU. They commute, and after the pooling there are a quarter as many values."""
    for (name, layer), (next_name, next_layer) in pairwise(list(layers.named_children())):
        if type(layer) is nn.ReLU and type(next_layer) is nn.MaxPool2d:
            layers.add_module(name, next_layer)
            layers.add_module(next_name, layer)


class SmallMapConv2d(nn.Conv2d):
    """A convolution that is cheaper on the 2x2 and 1x1 maps to which ImageNet networks shrink a 32x32 image.

    There most of a kernel sees only padding. The convolution is then a matrix product with the taps that touch a
    pixel: 4 of 9, or the centre alone.
    """

    def forward(self, maps: Tensor) -> Tensor:
        side = maps.shape[-1]
        kernel, stride, padding = self.kernel_size[0], self.stride[0], int(self.padding[0])
        pixels, taps = maps.permute(0, 2, 3, 1), self.weight.permute(0, 2, 3, 1)
        if kernel == 1 and padding == 0 and stride > 1:
            return linear(pixels[:, ::stride, ::stride], taps.flatten(1), self.bias).permute(0, 3, 1, 2)
        # For each output row or column, the tap that meets the first pixel.
        first_taps = range(padding, kernel - side - padding - 1, -stride)
        covers_the_map = len(first_taps) > 0 and first_taps[-1] >= 0 and padding + side <= kernel
        if not (side == maps.shape[-2] <= LARGEST_SIDE and covers_the_map):
            return super().forward(maps)
        matrix = torch.cat([taps[:, y : y + side, x : x + side].flatten(1) for y in first_taps for x in first_taps])
        bias = None if self.bias is None else self.bias.repeat(len(first_taps) ** 2)
        outputs = linear(pixels.flatten(1), matrix, bias)
        return outputs.unflatten(1, (len(first_taps), len(first_taps), -1)).permute(0, 3, 1, 2)
