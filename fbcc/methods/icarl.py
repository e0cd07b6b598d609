"""iCaRL: Rebuffi et al., "Incremental Classifier and Representation Learning", CVPR 2017, arXiv 1611.07725.

Old classes' sigmoids are distilled from the past network. An image goes to the nearest mean of a class's exemplars.
"""

from copy import deepcopy
from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, normalize, one_hot

from fbcc.basics.errors import BadInput
from fbcc.data.batches import Batch, KeptImages, TaskInputs
from fbcc.methods.base import Setup
from fbcc.methods.classifier import Classifier, ClassifierSettings
from fbcc.methods.memories import MAX_BUFFER, Exemplars
from fbcc.methods.phases import Learners
from fbcc.networks.frozen import Frozen


class ICaRLSettings(ClassifierSettings):
    default_assigner = "class means"

    name: Literal["icarl"] = "icarl"
    buffer: int = Field(200, ge=0, le=MAX_BUFFER)
    """Exemplars in all. Every class needs at least one."""
    learning_rate: PositiveFloat = 0.1
    weight_decay: NonNegativeFloat = 2e-5


class ICaRL(Classifier):
    settings: ICaRLSettings

    def __init__(self, settings: ICaRLSettings, setup: Setup):
        super().__init__(settings, setup)
        self.exemplars = Exemplars(settings.buffer, setup.image_shape)
        self.past: Frozen | None = None

    def start_task(self, clusters: int) -> None:
        classes = sum(self.clusters) + clusters
        if classes > self.settings.buffer:
            raise BadInput(
                f"method.buffer={self.settings.buffer} is too small: icarl predicts from exemplars, "
                f"so it needs one for each of {classes} classes"
            )
        super().start_task(clusters)
        if self.task > 1:
            self.past = Frozen(deepcopy(self.encoder), deepcopy(self.head))

    def get_replay_images(self) -> KeptImages:
        return self.get_kept_images()

    def forward(self, *passes: Tensor) -> list[Tensor]:
        logits = super().forward(*passes)
        return [*logits, *map(self.past, passes)] if self.past else logits

    def step(self, batch: Batch, learners: Learners) -> None:
        network = learners["network"]
        classes, old_classes = sum(self.clusters), self.task_columns.start
        logits, *past_logits = (batch.gather(outputs)[0, :, :classes] for outputs in network(batch.weak_view()))
        targets = one_hot(batch.labels, classes).float()
        if past_logits:
            targets[:, :old_classes] = past_logits[0][:, :old_classes].detach().sigmoid()
        network.minimise(classification=(1, binary_cross_entropy_with_logits(logits, targets)))

    def finish_task(self, inputs: TaskInputs) -> None:
        per_class = self.settings.buffer // sum(self.clusters)
        features = torch.cat([normalize(self.encoder(chunk), dim=1).cpu() for chunk in inputs.iter_chunks()])
        rankings = [indices[herd(features[indices], per_class)] for indices in inputs.split_by_class()]
        with self.seeded("exemplars"):
            self.exemplars.admit(inputs, rankings, per_class)

    def get_kept_images(self) -> KeptImages:
        return self.exemplars.get_images()


def herd(features: Tensor, count: int) -> list[int]:
    """Return `count` indices in the order that keeps the mean of those picked so far closest to the mean of all."""
    picked: list[int] = []
    mean = features.mean(dim=0)
    for size in range(1, min(count, len(features)) + 1):
        gaps = (mean - (features + features[picked].sum(dim=0)) / size).norm(dim=1)
        gaps[picked] = torch.inf
        picked.append(int(gaps.argmin()))
    return picked
