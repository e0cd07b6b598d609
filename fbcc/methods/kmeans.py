"""k-means on each task's pixels, or on a frozen network's features: the floor in every comparison."""

from typing import Literal

from torch import Tensor

from fbcc.methods.identity import Identity
from fbcc.methods.settings import MethodSettings
from fbcc.networks.teachers import TeacherSettings


class KMeansSettings(MethodSettings):
    takes_rows = True

    name: Literal["kmeans"] = "kmeans"
    features: Literal["auto", "pixels", "teacher"] = "auto"
    """`teacher` is that network, frozen, and untrained unless `teacher.pretrained`. `auto` takes it if pretrained."""

    def has_backbone(self, teacher: TeacherSettings) -> bool:
        return bool(teacher.pretrained) if self.features == "auto" else self.features == "teacher"


class KMeans(Identity):
    def embed(self, inputs: Tensor) -> Tensor:
        return super().embed(inputs) if self.setup.on_rows else inputs.flatten(1)
