"""k-means on each task's pixels, or on a frozen network's features: the floor in every comparison."""

from typing import Literal

from torch import Tensor
from torch.nn.functional import normalize

from fbcc.methods.base import Method, Setup
from fbcc.methods.settings import TRAINING, MethodSettings
from fbcc.networks.frozen import FixedTeacher
from fbcc.networks.sizes import count
from fbcc.networks.teachers import TeacherSettings


class KMeansSettings(MethodSettings):
    name: Literal["kmeans"] = "kmeans"
    features: Literal["auto", "pixels", "teacher"] = "auto"
    """`teacher` is that network, frozen, and untrained unless `teacher.pretrained`. `auto` takes it if pretrained."""

    def by_teacher(self, teacher: TeacherSettings) -> bool:
        return bool(teacher.pretrained) if self.features == "auto" else self.features == "teacher"

    def unused(self, teacher: TeacherSettings) -> list[str]:
        if self.by_teacher(teacher):
            return [*TRAINING, "teacher.fine_tune"]
        return [*TRAINING, "teacher" if self.features == "pixels" else "teacher.arch", "teacher.stem"]


class KMeans(Method):
    def __init__(self, settings: KMeansSettings, setup: Setup):
        super().__init__(settings, setup)
        self.teacher = FixedTeacher(self.new_teacher()) if settings.by_teacher(setup.teacher) else None

    def embed(self, images: Tensor) -> Tensor:
        return normalize(self.teacher(images), dim=1) if self.teacher else images.flatten(1)

    def parameter_counts(self) -> dict[str, int]:
        return {"teacher": count(self), "students": 0, "heads": 0}
