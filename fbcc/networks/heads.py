"""The layers between an encoder's features and a loss. All take any leading dimensions."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn.functional import linear, normalize

EMBEDDING_WIDTH = 128


def build_cluster_layer(width: int) -> nn.Module:
    """Build C, which is shared by every task's head."""
    return nn.Sequential(nn.Linear(width, width), nn.ReLU())


def build_instance_projector(width: int) -> nn.Module:
    """Build I_t, which is shared by the teacher and the task's student."""
    return nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, EMBEDDING_WIDTH))


class MLP(nn.Module):
    """Linear layers through `widths`, with a ReLU between each two and optionally a batch norm before it."""

    def __init__(self, *widths: int, norm: bool = True, last_norm: bool = False):
        super().__init__()
        layers: list[nn.Module] = [nn.Linear(widths[0], widths[1])]
        for inputs, outputs in pairwise(widths[1:]):
            if norm:
                layers.append(nn.BatchNorm1d(inputs))
            layers += [nn.ReLU(), nn.Linear(inputs, outputs)]
        if last_norm:
            layers.append(nn.BatchNorm1d(widths[-1]))
        self.layers = nn.Sequential(*layers)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.layers(inputs.flatten(0, -2)).unflatten(0, inputs.shape[:-1])


class CosineHead(nn.Linear):
    """A head that gives the cosine between a row and each cluster's direction."""

    def __init__(self, width: int, clusters: int):
        super().__init__(width, clusters, bias=False)

    def forward(self, rows: Tensor) -> Tensor:
        return linear(normalize(rows, dim=-1), normalize(self.weight, dim=1))


def build_predictor(*, on_rows: bool) -> nn.Module:
    """Build g_r, which maps today's embedding onto a frozen network's. On rows, no network has a batch norm."""
    return MLP(EMBEDDING_WIDTH, EMBEDDING_WIDTH if on_rows else 512, EMBEDDING_WIDTH, norm=not on_rows)
