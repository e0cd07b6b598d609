"""The layers between an encoder's features and a loss. All take any leading dimensions."""

from torch import Tensor, nn

EMBEDDING = 128


def cluster_layer(width: int) -> nn.Module:
    """C, shared by every task's head."""
    return nn.Sequential(nn.Linear(width, width), nn.ReLU())


def instance_projector(width: int) -> nn.Module:
    """I_t, shared by the teacher and the task's student."""
    return nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, EMBEDDING))


class Predictor(nn.Module):
    """g_r, which maps today's embedding onto a frozen network's."""

    def __init__(self, hidden: int = 512):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(EMBEDDING, hidden), nn.BatchNorm1d(hidden), nn.ReLU(), nn.Linear(hidden, EMBEDDING)
        )

    def forward(self, embeddings: Tensor) -> Tensor:
        return self.layers(embeddings.flatten(0, -2)).view_as(embeddings)
