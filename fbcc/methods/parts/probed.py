"""The common ground of FNC2, Co2L and CILA: features learned by contrast, and a linear probe after each task."""

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from fbcc.data.batches import Batch, Replayed, TaskImages
from fbcc.data.files import Shape
from fbcc.methods.parts.memories import MOST_KEPT, Exemplars
from fbcc.methods.parts.optimisation import MOMENTUM, Optimiser, Schedule
from fbcc.methods.parts.supervised import Supervised, SupervisedSettings, still_normalising
from fbcc.networks.heads import MLP
from fbcc.networks.teachers import TeacherSettings

PROBE_BATCH = 256
PROBE_DROPS = (0.6, 0.75, 0.9)  # Shares of its epochs after which the learning rate falls.
PROBE_DECAY = 0.2


class ProbedSettings(SupervisedSettings):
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
    def probed_images(self) -> int:
        return self.probe_buffer


class Probed(Supervised):
    def __init__(self, settings: ProbedSettings, teacher: TeacherSettings, shape: Shape, seed: int, norm: bool = False):
        super().__init__(teacher, shape, seed)
        self.settings, width = settings, self.encoder.width
        self.exemplars = Exemplars(max(settings.buffer, settings.probed_images), shape)
        self.past: nn.Module | None = None
        with self.seeded("projector"):
            self.projector = MLP(width, width, settings.embedding, norm=norm)

    def keep_past(self) -> None:
        self.past = still_normalising(nn.Sequential(self.encoder, self.projector))

    def new_probe(self) -> None:
        with self.seeded("probe"):
            self.head = nn.Linear(self.encoder.width, sum(self.clusters))

    def replayed(self) -> Replayed:
        return self.exemplars.first(self.settings.buffer)

    def of_all_views(self, batch: Batch, outputs: list[Tensor]) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Over the global batch's 2B views: their labels, which are anchors, and each output as unit vectors."""
        unit = [normalize(batch.gather(each).flatten(0, 1), dim=1) for each in outputs]
        return batch.labels.repeat(2), ~batch.replayed.repeat(2), unit

    def finish_task(self, images: TaskImages) -> None:
        if isinstance(self.head, nn.Linear):
            self._train_probe(images.replaying(self.exemplars.first(self.settings.probe_buffer)))
        with self.seeded("exemplars"):
            self.exemplars.admit(images, [rows[torch.randperm(len(rows))] for rows in images.rows_by_class()])

    def _train_probe(self, images: TaskImages) -> None:
        settings = self.settings
        optimiser = torch.optim.SGD(self.head.parameters(), momentum=MOMENTUM)
        for epoch in range(settings.probe_epochs):
            drops = sum(epoch >= share * settings.probe_epochs for share in PROBE_DROPS)
            optimiser.param_groups[0]["lr"] = settings.probe_learning_rate * PROBE_DECAY**drops
            for views, labels in images.balanced(epoch, PROBE_BATCH):
                features = self.encoder(views)
                with torch.enable_grad():
                    cross_entropy(self.head(features), labels).backward()
                optimiser.step()
                optimiser.zero_grad()

    def kept_images(self) -> int:
        return self.exemplars.held

    def stored(self) -> dict[str, int]:
        uses = {"training_images": self.settings.buffer, "probe_images": self.settings.probed_images}
        return super().stored() | {use: min(size, self.exemplars.held) for use, size in uses.items()}
