"""Co2L: Cha, Lee, Shin, "Contrastive Continual Learning", ICCV 2021, arXiv 2106.14413.

Supervised contrast in which stored images are only negatives, and distillation of the relations between views.
"""

from collections.abc import Mapping
from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import normalize

from fbcc.data.batches import Batch, Replayed, TaskInputs
from fbcc.losses.supervised import asymmetric, instance_relations, supervised_contrast
from fbcc.methods.base import Method, Setup
from fbcc.methods.memories import MOST_KEPT, Exemplars
from fbcc.methods.phases import Learner
from fbcc.methods.settings import Optimiser, Schedule, SupervisedSettings
from fbcc.networks.frozen import still_normalising
from fbcc.networks.heads import MLP


class ProbedSettings(SupervisedSettings):
    """Of Co2L and of the two methods that build on it."""

    buffer: int = Field(200, ge=0, le=MOST_KEPT)
    """Old images, equally many of each class, that are shuffled into each task."""
    probe_buffer: int = Field(200, ge=0, le=MOST_KEPT)
    """Old images that the probe learns from. The smaller of the two buffers is part of the larger."""
    probe_epochs: PositiveInt = 100
    """The last one is scored."""
    probe_learning_rate: PositiveFloat = 0.1
    """Of SGD with momentum."""
    embedding: PositiveInt = 128
    """d: width of the projector's output."""
    temperature: PositiveFloat = 0.5
    """Tau, of the contrast."""
    kappa: PositiveFloat = 0.2
    """IRD's temperature for today's model."""
    kappa_past: PositiveFloat = 0.01
    """IRD's temperature for the past model."""
    distillation: NonNegativeFloat = 1.0
    """Weight of the distillation."""
    optimiser: Optimiser = "sgd"
    learning_rate: PositiveFloat = 0.5
    weight_decay: NonNegativeFloat = 1e-4
    schedule: Schedule = "cosine"
    warm_up: float = Field(0.1, ge=0, lt=1)

    @property
    def assigners(self) -> list[str]:
        return ["probe"]

    @property
    def probed_images(self) -> int:
        return self.probe_buffer

    def image_uses(self) -> dict[str, int]:
        return {"training_images": self.buffer, "probe_images": self.probed_images}

    @property
    def distils(self) -> bool:
        return True


class Co2LSettings(ProbedSettings):
    name: Literal["co2l"] = "co2l"
    probe_learning_rate: PositiveFloat = 1.0


class Co2L(Method):
    settings: ProbedSettings

    def __init__(self, settings: ProbedSettings, setup: Setup, norm: bool = False):
        super().__init__(settings, setup)
        self.encoder = self.new_teacher()
        self.exemplars = Exemplars(max(settings.buffer, settings.probed_images), setup.image_shape)
        self.past: nn.Module | None = None
        with self.seeded("projector"):
            self.projector = MLP(self.encoder.width, self.encoder.width, settings.embedding, norm=norm)

    def start_task(self, clusters: int) -> None:
        super().start_task(clusters)
        if self.task > 1 and self.settings.distils:
            self.past = still_normalising(nn.Sequential(self.encoder, self.projector))

    def replayed(self) -> Replayed:
        return self.kept().first(self.settings.buffer)

    def forward(self, views: Tensor) -> list[Tensor]:
        z = self.projector(self.encoder(views))
        return [z, self.past(views)] if self.past else [z]

    def terms(self, batch: Batch, network: Learner) -> dict[str, tuple[float, Tensor]]:
        settings = self.settings
        labels, anchors, (z, *past) = of_all_views(batch, network(batch.views()))
        contrast = supervised_contrast(z, labels, settings.temperature)
        terms = {"supcon": (1.0, asymmetric(contrast, anchors, settings.temperature))}
        if past:
            terms["ird"] = settings.distillation, instance_relations(z, past[0], settings.kappa, settings.kappa_past)
        return terms

    def step(self, batch: Batch, learners: Mapping[str, Learner]) -> None:
        learners["network"].minimise(**self.terms(batch, learners["network"]))

    def finish_task(self, images: TaskInputs) -> None:
        with self.seeded("exemplars"):
            self.exemplars.admit(images, [rows[torch.randperm(len(rows))] for rows in images.rows_by_class()])

    def embed(self, images: Tensor) -> Tensor:
        return self.encoder(images)

    def kept(self) -> Replayed:
        return self.exemplars.all()


def of_all_views(batch: Batch, outputs: list[Tensor]) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Over the global batch's 2B views: their labels, which are anchors, and each output as unit vectors."""
    unit = [normalize(batch.gather(each).flatten(0, 1), dim=1) for each in outputs]
    return batch.labels.repeat(2), ~batch.replayed.repeat(2), unit
