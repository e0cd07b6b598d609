"""Convolutions on the small maps to which ImageNet networks shrink a 32x32 image, as a few large matrix products.

Shapes: N images, C input and O output channels, P input and Q output pixels, T taps of the kernel, W waves.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, linear, pad

LARGEST_SIDE_FOR_TAPS = 2
LARGEST_SIDE_FOR_WAVES = 8
PHASES = 3


class Geometry(NamedTuple):
    """A square convolution on a square map, along either axis."""

    side: int
    kernel: int
    stride: int
    padding: int

    @property
    def output_side(self) -> int:
        return (self.side + 2 * self.padding - self.kernel) // self.stride + 1

    @property
    def period(self) -> int:
        """The side of a torus on which the map's opposite edges share their padding."""
        return self.side + self.padding

    @property
    def first_taps(self) -> range:
        """For each output row or column, the tap that meets the map's first pixel."""
        return range(self.padding, self.padding - self.output_side * self.stride, -self.stride)

    @property
    def covers_the_map(self) -> bool:
        """Whether every output sees every pixel."""
        return self.output_side > 0 and self.first_taps[-1] >= 0 and self.period <= self.kernel


class SmallMapConv2d(nn.Conv2d):
    """A square convolution that computes the same function in the cheapest way for each map."""

    def forward(self, maps: Tensor) -> Tensor:
        geometry = Geometry(maps.shape[-1], self.kernel_size[0], self.stride[0], int(self.padding[0]))
        pixels, taps = maps.permute(0, 2, 3, 1), self.weight.permute(0, 2, 3, 1)
        is_square = maps.shape[-2] == geometry.side
        if geometry.kernel == 1 and geometry.padding == 0 and geometry.stride > 1:
            outputs = linear(pixels[:, :: geometry.stride, :: geometry.stride], taps.flatten(1), self.bias)
        elif is_square and geometry.side <= LARGEST_SIDE_FOR_TAPS and geometry.covers_the_map:
            outputs = convolve_with_touching_taps(pixels, taps, self.bias, geometry)
        elif is_square and self._are_waves_faster(maps, geometry):
            outputs = convolve_with_waves(pixels, taps, self.bias, geometry)
        elif maps.is_cpu and geometry.padding > 2:  # A processor's kernels are slow along so wide a border.
            return conv2d(pad(maps, [geometry.padding] * 4), self.weight, self.bias, self.stride)
        else:
            return super().forward(maps)
        return outputs.permute(0, 3, 1, 2)

    def _are_waves_faster(self, maps: Tensor, geometry: Geometry) -> bool:
        """Waves were measured on processors, at full precision. GPUs and bfloat16 have fast kernels of their own."""
        if not maps.is_cpu or torch.is_autocast_enabled("cpu") or geometry.side > LARGEST_SIDE_FOR_WAVES:
            return False
        images, inputs, outputs = len(maps), self.in_channels, self.out_channels
        pixels, output_pixels, taps = geometry.side**2, geometry.output_side**2, geometry.kernel**2
        waves = PHASES * geometry.period**2 / 2
        for_each_image = pixels * inputs + inputs * outputs + output_pixels * outputs
        products = waves * (images * for_each_image + taps * inputs * outputs)
        return products < 0.7 * images * output_pixels * taps * inputs * outputs  # The margin pays for more memory.


def convolve_with_touching_taps(pixels: Tensor, taps: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    """Multiply by the taps that touch a pixel: 4 of 9 on a 2x2 map, or the centre alone. The rest see only padding."""
    side, first_taps = geometry.side, geometry.first_taps
    matrix = torch.cat([taps[:, y : y + side, x : x + side].flatten(1) for y in first_taps for x in first_taps])
    biases = None if bias is None else bias.repeat(len(first_taps) ** 2)
    return linear(pixels.flatten(1), matrix, biases).unflatten(1, (len(first_taps), len(first_taps), -1))


def convolve_with_waves(pixels: Tensor, taps: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    """Convolve by the convolution theorem. A 3x3 kernel on a 4x4 map then mixes the channels 39 times, not 144."""
    from_pixels, from_taps, to_outputs = (matrix.to(pixels) for matrix in make_waves(geometry))
    images, side = len(pixels), geometry.output_side
    spectrum = from_pixels.expand(images, -1, -1) @ pixels.flatten(1, 2)  # (N, W, C)
    filters = torch.tensordot(from_taps, taps.flatten(1, 2), dims=([1], [1]))  # (W, O, C)
    mixed = spectrum.transpose(0, 1) @ filters.mT  # (W, N, O)
    outputs = (to_outputs.expand(images, -1, -1) @ mixed.transpose(0, 1)).unflatten(1, (side, side))
    return outputs if bias is None else outputs + bias


def make_waves(geometry: Geometry) -> tuple[Tensor, Tensor, Tensor]:
    """Return the (W, P), (W, T) and (Q, W) matrices of a Fourier transform that needs no complex numbers.

    An output o takes the pixel p through the tap t where o + t - p is 0 on the torus. That condition is the mean
    over all frequencies f of cos(f (o + t - p)). And cos(a + b + c) is 4/3 of the sum of
    cos(a + s) cos(b + s) cos(c + s) over three evenly spaced phases s. A wave is one frequency at one phase.
    """
    period = geometry.period
    waves = []
    for y in range(period):
        for x in range(period):
            opposite = (-y % period, -x % period)
            if (y, x) <= opposite:  # Opposite frequencies have the same cosine, so one stands for both.
                share = (1 if (y, x) == opposite else 2) / period**2
                waves += [(y / period, x / period, phase / PHASES, 4 / 3 * share) for phase in range(PHASES)]
    frequencies, phases, weights = torch.tensor(waves, dtype=torch.float64).split([2, 1, 1], dim=1)

    def sample_waves(positions: Tensor) -> Tensor:
        points = torch.cartesian_prod(positions, positions).double()
        return torch.cos(2 * math.pi * (frequencies @ points.T + phases))

    from_pixels = sample_waves(-torch.arange(geometry.side))
    from_taps = sample_waves(torch.arange(geometry.kernel) - geometry.padding)
    to_outputs = weights * sample_waves(torch.arange(geometry.output_side) * geometry.stride)
    return from_pixels, from_taps, to_outputs.T
