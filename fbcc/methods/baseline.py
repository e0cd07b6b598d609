"""Baseline: Liu et al., "Large-scale Pre-trained Models are Surprisingly Strong in Incremental Novel Class Discovery".

arXiv 2303.15975. Each task trains a linear cosine head on frozen features, and the heads are then set side by side.
"""

from typing import Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from fbcc.data.batches import Batch
from fbcc.losses.self_labelling import swapped_prediction
from fbcc.methods.base import Description, Setup
from fbcc.methods.identity import Identity
from fbcc.methods.phases import Learners
from fbcc.methods.settings import OnRowsSettings, Schedule
from fbcc.networks.heads import CosineHead
from fbcc.networks.sizes import count_parameters


class BaselineSettings(OnRowsSettings):
    name: Literal["baseline"] = "baseline"
    temperature: PositiveFloat = 0.1
    """Temperature of a head's predictions."""
    epsilon: PositiveFloat = 0.05
    """Temperature of Sinkhorn's assignments. Lower makes them harder."""
    iterations: PositiveInt = 3
    """Iterations of Sinkhorn's algorithm. More make the clusters more equal in size."""
    learning_rate: PositiveFloat = 0.1
    schedule: Schedule = "cosine"


class Baseline(Identity):
    settings: BaselineSettings

    def __init__(self, settings: BaselineSettings, setup: Setup):
        super().__init__(settings, setup)
        self.heads = nn.ModuleList()

    def start_task(self, clusters: int) -> None:
        super().start_task(clusters)
        self.heads.requires_grad_(False)
        with self.seeded("head"):
            self.heads.append(CosineHead(self.setup.row_width, clusters))

    def forward(self, views: Tensor) -> list[Tensor]:
        return [self.heads[-1](views)]

    def step(self, batch: Batch, learners: Learners) -> None:
        network = learners["network"]
        (cosines,) = map(batch.gather, network(batch.views()))
        network.minimise(swapped=(1.0, self.swapped_loss(cosines)))

    def swapped_loss(self, cosines: Tensor) -> Tensor:
        return swapped_prediction(cosines, self.settings.temperature, self.settings.epsilon, self.settings.iterations)

    def describe(self, rows: Tensor) -> Description:
        return Description([], [self.heads[-1](rows).argmax(dim=1)])

    def score_with_heads(self, rows: Tensor) -> Tensor:
        return torch.cat([head(rows) for head in self.heads], dim=1) / self.settings.temperature

    def count_parameters_by_role(self) -> dict[str, int]:
        return super().count_parameters_by_role() | {"heads": count_parameters(self)}
