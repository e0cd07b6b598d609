"""Co2L: Cha, Lee, Shin, "Contrastive Continual Learning", ICCV 2021, arXiv 2106.14413.

Supervised contrast in which stored images are only negatives, and distillation of the relations between views.
"""

from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import normalize

from fbcc.data.batches import Batch, KeptImages, TaskInputs
from fbcc.losses.supervised import average_over_anchors, instance_relation_loss, supervised_contrast
from fbcc.methods.base import Method, Setup
from fbcc.methods.memories import MAX_BUFFER, Exemplars
from fbcc.methods.phases import Learner, Learners, LossTerms
from fbcc.methods.settings import Optimiser, Schedule, SupervisedSettings
from fbcc.networks.frozen import copy_without_gradients
from fbcc.networks.heads import MLP


class ProbedSettings(SupervisedSettings):
    """The settings of Co2L and of the two methods that build on it."""

    default_assigner = "probe"

    buffer: int = Field(200, ge=0, le=MAX_BUFFER)
    """Old images, equally many of each class, that are shuffled into each task."""
    probe_buffer: int = Field(200, ge=0, le=MAX_BUFFER)
    """Old images that the probe learns from. The smaller of the two buffers is part of the larger."""
    probe_epochs: PositiveInt = 100
    """Epochs for which the probe trains. The last one is scored."""
    probe_learning_rate: PositiveFloat = 0.1
    """Learning rate of the probe's SGD with momentum."""
    embedding: PositiveInt = 128
    """d: width of the projector's output."""
    temperature: PositiveFloat = 0.5
    """Tau: temperature of the contrast."""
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
    def probed_images(self) -> int:
        return self.probe_buffer

    def count_images_by_use(self) -> dict[str, int]:
        return {"training_images": self.buffer, "probe_images": self.probed_images}

    @property
    def distils(self) -> bool:
        return True


class Co2LSettings(ProbedSettings):
    name: Literal["co2l"] = "co2l"
    probe_learning_rate: PositiveFloat = 1.0


class Co2L(Method):
    settings: ProbedSettings

    def __init__(self, settings: ProbedSettings, setup: Setup, *, norm: bool = False):
        super().__init__(settings, setup)
        self.encoder = self.new_teacher()
        self.exemplars = Exemplars(max(settings.buffer, settings.probed_images), setup.image_shape)
        self.past: nn.Module | None = None
        with self.seeded("projector"):
            self.projector = MLP(self.encoder.width, self.encoder.width, settings.embedding, norm=norm)

    def start_task(self, clusters: int) -> None:
        super().start_task(clusters)
        if self.task > 1 and self.settings.distils:
            self.past = copy_without_gradients(nn.Sequential(self.encoder, self.projector))

    def get_replay_images(self) -> KeptImages:
        return self.get_kept_images().take_first(self.settings.buffer)

    def forward(self, views: Tensor) -> list[Tensor]:
        embeddings = self.projector(self.encoder(views))
        return [embeddings, self.past(views)] if self.past else [embeddings]

    def compute_terms(self, batch: Batch, network: Learner) -> LossTerms:
        settings = self.settings
        labels, is_anchor = label_views(batch)
        embeddings, *past = gather_unit_vectors(batch, network(batch.views()))
        contrast = supervised_contrast(embeddings, labels, settings.temperature)
        terms = {"supcon": (1.0, average_over_anchors(contrast, is_anchor, settings.temperature))}
        if past:
            distillation = instance_relation_loss(embeddings, past[0], settings.kappa, settings.kappa_past)
            terms["ird"] = settings.distillation, distillation
        return terms

    def step(self, batch: Batch, learners: Learners) -> None:
        network = learners["network"]
        network.minimise(**self.compute_terms(batch, network))

    def finish_task(self, inputs: TaskInputs) -> None:
        with self.seeded("exemplars"):
            rankings = [indices[torch.randperm(len(indices))] for indices in inputs.split_by_class()]
            self.exemplars.admit(inputs, rankings)

    def embed(self, images: Tensor) -> Tensor:
        return self.encoder(images)

    def get_kept_images(self) -> KeptImages:
        return self.exemplars.get_images()


def label_views(batch: Batch) -> tuple[Tensor, Tensor]:
    """Return the labels of the global batch's 2B views, and a mask of the anchors, which are the task's own."""
    return batch.labels.repeat(2), ~batch.is_replayed.repeat(2)


def gather_unit_vectors(batch: Batch, outputs: list[Tensor]) -> list[Tensor]:
    """Return each of a worker's (2, share, D) outputs as the global batch's (2B, D) unit vectors."""
    return [normalize(batch.gather(output).flatten(0, 1), dim=1) for output in outputs]
