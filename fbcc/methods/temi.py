"""TEMI: Adaloglou et al., "Exploring the Limits of Deep Image Clustering using Pretrained Models", arXiv 2303.17896.

Many heads learn to give neighbours one cluster, each guided by a slow copy of itself. The head with the lowest loss
is the model. It gets every task's rows at once, so it shows what continual learning costs.
"""

from copy import deepcopy
from typing import Literal

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import normalize

from fbcc.config.schema import Probability
from fbcc.data.batches import Batch
from fbcc.losses.self_labelling import weighted_mutual_information
from fbcc.methods.base import Description, Setup
from fbcc.methods.identity import Identity
from fbcc.methods.phases import Learners
from fbcc.methods.settings import OnRowsSettings, Optimiser
from fbcc.networks.frozen import Frozen, update_moving_average
from fbcc.networks.heads import CosineHead
from fbcc.networks.on_rows import RowEncoder, build_perceptron
from fbcc.networks.sizes import count_parameters

SMOOTHING = 0.9
"""The momentum of the running cluster sizes and losses."""


class TEMISettings(OnRowsSettings):
    offline = True

    name: Literal["temi"] = "temi"
    heads: PositiveInt = 16
    """Number of heads that are trained side by side."""
    hidden: PositiveInt = 512
    """Width of each head's hidden layer."""
    bottleneck: PositiveInt | None = 256
    """Width of the vector whose cosines with the clusters are a head's outputs. `null` gives a plain perceptron."""
    beta: float = Field(0.6, gt=0.5, le=1)
    """The exponent in the loss. Higher rewards confidence more, and equal cluster sizes less."""
    temperature: PositiveFloat = 0.1
    """Temperature of all the heads' predictions."""
    momentum: Probability = 0.996
    """Momentum of the slow copies."""
    optimiser: Optimiser = "adam"
    learning_rate: PositiveFloat = 1e-4


class ParallelHeads(nn.ModuleList):
    def forward(self, rows: Tensor) -> Tensor:
        return torch.stack([head(rows) for head in self], dim=1)


class TEMI(Identity):
    settings: TEMISettings
    sizes: Tensor
    """The (heads, clusters) running share of the rows that each slow copy gives each cluster."""
    losses: Tensor
    """The (heads,) running loss of each head."""
    mean: Tensor | None
    """The running mean of the unit rows. It is taken off them, or all would have the same cosines, and one cluster."""

    def __init__(self, settings: TEMISettings, setup: Setup):
        super().__init__(settings, setup)
        self.register_buffer("losses", torch.zeros(settings.heads))
        self.register_buffer("mean", torch.zeros(setup.row_width) if settings.bottleneck else None)

    def start_task(self, clusters: int) -> None:
        super().start_task(clusters)
        settings = self.settings
        with self.seeded("heads"):
            heads = [self._build_head(clusters) for _ in range(settings.heads)]
        self.heads = RowEncoder(ParallelHeads(heads), clusters)
        self.slow = Frozen(deepcopy(self.heads))
        self.register_buffer("sizes", torch.full((settings.heads, clusters), 1 / clusters))

    def _build_head(self, clusters: int) -> nn.Module:
        width, hidden, bottleneck = self.setup.row_width, self.settings.hidden, self.settings.bottleneck
        if not bottleneck:
            return build_perceptron(width, clusters, hidden)
        return nn.Sequential(build_perceptron(width, bottleneck, hidden), CosineHead(bottleneck, clusters))

    def forward(self, views: Tensor) -> list[Tensor]:
        return [self._log_probabilities(heads, views) for heads in (self.heads, self.slow)]

    def step(self, batch: Batch, learners: Learners) -> None:
        network = learners["network"]
        if self.mean is not None:
            self.mean.lerp_(self.embed(batch.images).mean(dim=0), 1 - SMOOTHING if batch.progress else 1.0)
        fast, slow = map(batch.gather, network(batch.views()))
        self.sizes.lerp_(slow.exp().mean(dim=(0, 1)), 1 - SMOOTHING).clamp_(min=1e-8)
        head_losses = weighted_mutual_information(fast, slow, self.sizes, self.settings.beta)
        network.minimise(information=(1.0, head_losses.mean()))
        self.losses.lerp_(head_losses.detach(), 1 - SMOOTHING)
        update_moving_average(self.slow, self.heads, self.settings.momentum)

    def _log_probabilities(self, heads: nn.Module, rows: Tensor) -> Tensor:
        centred = rows if self.mean is None else normalize(rows, dim=-1) - self.mean
        return (heads(centred).float() / self.settings.temperature).log_softmax(dim=-1)

    def describe(self, rows: Tensor) -> Description:
        return Description([], [self.score_with_heads(rows).argmax(dim=1)])

    def score_with_heads(self, rows: Tensor) -> Tensor:
        best_head = self.losses.argmin(keepdim=True, dim=0)
        return self._log_probabilities(self.slow, rows).index_select(1, best_head)[:, 0]

    def count_parameters_by_role(self) -> dict[str, int]:
        counts = {"heads": count_parameters(self.heads), "copies": count_parameters(self.slow)}
        return super().count_parameters_by_role() | counts
