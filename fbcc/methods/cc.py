"""Contrastive Clustering: Li et al., AAAI 2021, arXiv 2009.09687.

It is FBCC's first task without a student, on every task's images at once. It shows what continual learning costs.
"""

from typing import Literal

from pydantic import PositiveFloat
from torch import Tensor, nn

from fbcc.data.batches import Batch
from fbcc.losses import contrastive as losses
from fbcc.methods.base import Method, Setup
from fbcc.methods.phases import Learners
from fbcc.methods.settings import Optimiser, TrainedSettings
from fbcc.networks.heads import build_cluster_layer, build_instance_projector
from fbcc.networks.sizes import count_parameters


class CCSettings(TrainedSettings):
    offline = True
    default_assigner = "heads"

    name: Literal["cc"] = "cc"
    optimiser: Optimiser = "adam"
    learning_rate: PositiveFloat = 3e-4
    instance_temperature: PositiveFloat = 0.5
    """Temperature of the contrast between images."""
    cluster_temperature: PositiveFloat = 1.0
    """Temperature of the contrast between clusters."""


class CC(Method):
    settings: CCSettings

    def __init__(self, settings: CCSettings, setup: Setup):
        super().__init__(settings, setup)
        self.encoder = self.new_teacher()
        with self.seeded("projector"):
            self.projector = build_instance_projector(self.encoder.width)

    def start_task(self, clusters: int) -> None:
        super().start_task(clusters)
        with self.seeded("head"):
            self.head = nn.Sequential(build_cluster_layer(self.encoder.width), nn.Linear(self.encoder.width, clusters))

    def forward(self, views: Tensor) -> list[Tensor]:
        features = self.encoder(views)
        return [self.projector(features), self.head(features).float().softmax(dim=2)]

    def step(self, batch: Batch, learners: Learners) -> None:
        settings, network = self.settings, learners["network"]
        embeddings, probabilities = map(batch.gather, network(batch.views()))
        instance_form = losses.ContrastForm(settings.instance_temperature, positive_in_denominator=True)
        cluster_form = losses.ContrastForm(settings.cluster_temperature, positive_in_denominator=True)
        network.minimise(
            contrastive=(1, losses.instance_contrast(embeddings, None, instance_form)),
            clustering=(1, losses.cluster_contrast(probabilities, cluster_form)),
            entropy=(-1, losses.entropy(probabilities)),
        )

    def embed(self, images: Tensor) -> Tensor:
        return self.encoder(images)

    def score_with_heads(self, images: Tensor) -> Tensor:
        return self.head(self.encoder(images)).log_softmax(dim=1)

    def count_parameters_by_role(self) -> dict[str, int]:
        return {
            "teacher": count_parameters(self.encoder),
            "students": 0,
            "heads": count_parameters(self.head),
            "projectors": count_parameters(self.projector),
        }
