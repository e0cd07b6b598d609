"""A student of your own: fbcc train digits plugins=[examples/student.py] method.student=separable"""

from torch import nn

import fbcc


def block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, inputs, 3, stride=2, padding=1, groups=inputs, bias=False),
        nn.Conv2d(inputs, outputs, 1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
    )


@fbcc.student("separable")
def separable(channels: int, size: int, width: int) -> nn.Module:
    stem = nn.Conv2d(channels, 16, 3, stride=2, padding=1)
    return nn.Sequential(
        stem, block(16, 32), block(32, 64), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(256, width)
    )
