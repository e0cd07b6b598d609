"""What teachers and students have in common: images in [0, 1] go in, one feature vector each comes out."""

import torch
from torch import Tensor, nn

from fbcc.basics.errors import BadInput


class Encoder(nn.Module):
    """A network from (..., C, S, S) to (..., width), so that both views of a batch share one pass.

    Only a `stock` network is sped up. A user's own may depend on the layout of its maps and the order of its layers.
    """

    def __init__(self, network: nn.Module, width: int, channels: int = 3, stock: bool = True):
        super().__init__()
        self.network, self.width, self.channels, self.stock = network, width, channels, stock

    def forward(self, images: Tensor) -> Tensor:
        flat = images.flatten(0, -4).expand(-1, self.channels, -1, -1)
        layout = torch.channels_last if self.stock else torch.contiguous_format
        features = self.network(flat.contiguous(memory_format=layout))
        return features.unflatten(0, images.shape[:-3])


class TrunkAndTop(Encoder):
    """An encoder whose network is a pair: the convolutions, and the layers from there to the output."""


def extract_trunk(encoder: Encoder) -> Encoder:
    """Return the network's convolutions, pooled. They tell tasks apart better than its output does."""
    if not isinstance(encoder, TrunkAndTop):
        return encoder  # Stock teachers end in pooled convolutions anyway. Where a user's end is not known.
    convolutions = next(encoder.network.children())
    channels = [layer.out_channels for layer in convolutions.modules() if isinstance(layer, nn.Conv2d)][-1]
    if any(hasattr(layer, "expand3x3") for layer in convolutions.modules()):
        channels *= 2  # SqueezeNet's last block joins two convolutions side by side.
    side = 2 if channels <= 64 else 1
    pooled = nn.Sequential(convolutions, nn.AdaptiveAvgPool2d(side), nn.Flatten())
    return Encoder(pooled, channels * side**2, encoder.channels)


def build_small_network(channels: int, width: int, features: int) -> Encoder:
    """Build three stride-2 convolutions. Pooling stops at 2x2, because layout tells small images apart."""
    layers: list[nn.Module] = []
    for inputs, outputs in ((channels, width), (width, 2 * width), (2 * width, 4 * width)):
        layers += [nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
    top = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(16 * width, features))
    return TrunkAndTop(nn.Sequential(nn.Sequential(*layers), top), features, channels)


@torch.no_grad()
def check_input_size(encoder: Encoder, channels: int, size: int, setting: str) -> Encoder:
    """Refuse images that the network's strides would shrink to nothing."""
    try:
        encoder.eval()(torch.zeros(2, channels, size, size))
    except (RuntimeError, AssertionError) as error:
        raise BadInput(f"{setting} cannot take {size}x{size} images; raise data.size or choose another") from error
    return encoder.train()
