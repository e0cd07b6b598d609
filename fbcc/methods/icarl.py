"""iCaRL: Rebuffi et al., "Incremental Classifier and Representation Learning", CVPR 2017, arXiv 1611.07725.

Old classes' sigmoids are distilled from the past network. An image goes to the nearest mean of a class's exemplars.
"""

from collections.abc import Mapping
from copy import deepcopy
from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, normalize, one_hot

from fbcc.data.batches import Batch, Replayed, TaskImages, chunk_length
from fbcc.data.files import Shape
from fbcc.errors import BadInput
from fbcc.methods.base import Frozen, Learner, Phase
from fbcc.methods.parts.memories import MOST_KEPT, Exemplars
from fbcc.methods.parts.optimisation import one_phase
from fbcc.methods.parts.supervised import Classifier, FixedClassesSettings
from fbcc.networks.teachers import TeacherSettings

SHARPNESS = 20.0  # Scales confidence, which is not calibrated. It changes no choice.


class ICaRLSettings(FixedClassesSettings):
    name: Literal["icarl"] = "icarl"
    buffer: int = Field(200, ge=0, le=MOST_KEPT)
    """Exemplars in all. Every class needs at least one."""
    learning_rate: PositiveFloat = 0.1
    weight_decay: NonNegativeFloat = 2e-5


class ICaRL(Classifier):
    settings: ICaRLSettings
    means: Tensor

    def __init__(self, settings: ICaRLSettings, teacher: TeacherSettings, shape: Shape, seed: int):
        super().__init__(settings, teacher, shape, seed)
        self.exemplars = Exemplars(settings.buffer, shape)
        self.past: Frozen | None = None
        self.register_buffer("means", torch.zeros(settings.capacity, self.encoder.width))

    def start_task(self, clusters: int) -> None:
        if (classes := sum(self.clusters) + clusters) > self.settings.buffer:
            raise BadInput(
                f"method.buffer={self.settings.buffer} is too small: icarl predicts from exemplars, "
                f"so it needs one for each of {classes} classes"
            )
        super().start_task(clusters)
        if self.task > 1:
            self.past = Frozen(deepcopy(self.encoder), deepcopy(self.head))

    def replayed(self) -> Replayed:
        return self.exemplars.first(self.settings.buffer)

    def phases(self) -> dict[str, Phase]:
        return one_phase(self.settings, self._outputs, self.encoder, self.head, self.past)

    def _outputs(self, views: Tensor) -> list[Tensor]:
        return [*self.logits(views), self.past(views)] if self.past else self.logits(views)

    def step(self, batch: Batch, learners: Mapping[str, Learner]) -> None:
        network, seen, old = learners["network"], sum(self.clusters), self.old_classes
        logits, *past = (batch.gather(outputs)[0, :, :seen] for outputs in network(batch.weak_view()))
        targets = one_hot(batch.labels, seen).float()
        if past:
            targets[:, :old] = past[0][:, :old].detach().sigmoid()
        network.minimise(classification=(1, binary_cross_entropy_with_logits(logits, targets)))

    def finish_task(self, images: TaskImages) -> None:
        each = self.settings.buffer // sum(self.clusters)
        features = torch.cat([normalize(self.encoder(chunk), dim=1).cpu() for chunk in images.plain()])
        with self.seeded("exemplars"):
            self.exemplars.admit(images, [rows[herd(features[rows], each)] for rows in images.rows_by_class()], each)

        kept, labels = self.exemplars.first(self.settings.buffer)
        if images.settings.flip:  # Mirror images count where the augmentation says that they keep their class.
            kept, labels = torch.cat([kept, kept.flip(3)]), labels.repeat(2)
        features = torch.cat([self.encoder(chunk / 255) for chunk in kept.split(chunk_length(self.shape.size))])
        self.means.copy_(normalize(one_hot(labels, len(self.means)).T.float() @ normalize(features, dim=1), dim=1))

    def predict(self, images: Tensor) -> Tensor:
        """Among unit vectors, the nearest has the largest product."""
        return SHARPNESS * normalize(self.encoder(images), dim=1) @ self.means[: sum(self.clusters)].T

    def kept_images(self) -> int:
        return self.exemplars.held

    def parameter_counts(self) -> dict[str, int]:
        return super().parameter_counts() | {"centres": self.means.numel()}


def herd(features: Tensor, count: int) -> list[int]:
    """Rows in the order that keeps the mean of those picked so far closest to the mean of all."""
    picked: list[int] = []
    mean = features.mean(dim=0)
    for size in range(1, min(count, len(features)) + 1):
        gaps = (mean - (features + features[picked].sum(dim=0)) / size).norm(dim=1)
        gaps[picked] = torch.inf
        picked.append(int(gaps.argmin()))
    return picked
