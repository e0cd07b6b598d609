"""Joint training: a classifier that sees all tasks at once. It is the ceiling for the supervised methods."""

from typing import Literal

from torch.nn.functional import cross_entropy

from fbcc.data.batches import Batch
from fbcc.methods.classifier import Classifier, ClassifierSettings
from fbcc.methods.phases import Learners


class JointSettings(ClassifierSettings):
    offline = True

    name: Literal["joint"] = "joint"


class Joint(Classifier):
    def step(self, batch: Batch, learners: Learners) -> None:
        network = learners["network"]
        (logits,) = batch.gather(*network(batch.weak_view()))
        network.minimise(classification=(1, cross_entropy(logits, batch.labels)))
