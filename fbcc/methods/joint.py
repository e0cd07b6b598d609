"""Joint training: a classifier that sees all tasks at once. It is the ceiling for the supervised methods."""

from collections.abc import Mapping
from typing import Literal

from torch.nn.functional import cross_entropy

from fbcc.data.batches import Batch
from fbcc.errors import BadInput
from fbcc.methods.base import Learner, Phase
from fbcc.methods.parts.optimisation import one_phase
from fbcc.methods.parts.supervised import Classifier, FixedClassesSettings


class JointSettings(FixedClassesSettings):
    offline = True

    name: Literal["joint"] = "joint"


class Joint(Classifier):
    def start_task(self, clusters: int) -> None:
        if self.task:
            raise BadInput("joint learns all its images at once, so a task cannot be added to it")
        super().start_task(clusters)

    def phases(self) -> dict[str, Phase]:
        return one_phase(self.settings, self.logits, self.encoder, self.head)

    def step(self, batch: Batch, learners: Mapping[str, Learner]) -> None:
        network = learners["network"]
        (logits,) = batch.gather(*network(batch.weak_view()))
        network.minimise(classification=(1, cross_entropy(logits, batch.labels)))
