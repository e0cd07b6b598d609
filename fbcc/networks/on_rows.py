"""Teachers and students that take rows: a frozen backbone's features, or a user's embeddings.

None has a batch norm, so several workers compute what one does.
"""

import math
from collections.abc import Callable
from functools import partial

from torch import Tensor, nn
from torch.nn.functional import normalize

from fbcc.networks.encoder import Encoder

RANK = 32


class RowEncoder(Encoder):
    """A network from (..., D) to (..., width). Only a row's direction counts."""

    def __init__(self, network: nn.Module, width: int):
        super().__init__(network, width, stock=False)

    def forward(self, rows: Tensor) -> Tensor:
        # A layer's first weights expect values of about 1.
        flat = normalize(rows.flatten(0, -2), dim=1) * math.sqrt(rows.shape[-1])
        return self.network(flat).unflatten(0, rows.shape[:-1])


def build_perceptron(inputs: int, outputs: int, hidden: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def build_low_rank(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, RANK, bias=False), nn.Linear(RANK, outputs))


def build_gated(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 2 * RANK), nn.GLU(), nn.Linear(RANK, outputs))


ROW_STUDENTS: dict[str, Callable[[int, int], nn.Module]] = {
    "tiny": partial(build_perceptron, hidden=16),
    "small": partial(build_perceptron, hidden=64),
    "medium": partial(build_perceptron, hidden=128),
    "low_rank": build_low_rank,
    "gated": build_gated,
    "linear": nn.Linear,
}
"""The students on rows, each as a function of the widths of its input and its output."""
