"""k-means on each task's pixels, or on a frozen network's features: the floor in every comparison."""

from typing import Literal

from torch import Tensor
from torch.nn.functional import normalize

from fbcc.data.files import Shape
from fbcc.methods.base import Frozen, MethodSettings, count
from fbcc.methods.parts.centres import NearestCentre
from fbcc.networks.teachers import TeacherSettings


class KMeansSettings(MethodSettings):
    name: Literal["kmeans"] = "kmeans"
    features: Literal["auto", "pixels", "teacher"] = "auto"
    """`teacher` is that network, frozen, and untrained unless `teacher.pretrained`. `auto` takes it if pretrained."""


class KMeans(NearestCentre):
    def __init__(self, settings: KMeansSettings, teacher: TeacherSettings, shape: Shape, seed: int):
        super().__init__(teacher, shape, seed)
        by_teacher = bool(teacher.pretrained) if settings.features == "auto" else settings.features == "teacher"
        encoder = self.new_teacher() if by_teacher else None
        self.encoder = Frozen(encoder) if encoder else None
        self.add_centres(encoder.width if encoder else shape.channels * shape.size**2)

    def embed(self, images: Tensor) -> Tensor:
        return normalize(self.remembering(self.encoder, images), dim=1) if self.encoder else images.flatten(1)

    def parameter_counts(self) -> dict[str, int]:
        return {"teacher": count(self), "students": 0, "heads": 0, "centres": self.centres.numel()}
