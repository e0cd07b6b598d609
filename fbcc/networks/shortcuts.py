"""Cheaper ways for a stock network to compute exactly the same function. Tensors and their names do not change."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from fbcc.networks.encoder import Encoder
from fbcc.networks.small_maps import SmallMapConv2d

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
