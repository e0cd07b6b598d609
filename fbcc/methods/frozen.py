"""A frozen pretrained teacher, whose features are described by Gaussians. No network trains, so this is not FBCC."""

from typing import Literal

from torch import Tensor
from torch.nn.functional import normalize

from fbcc.methods.base import Method, Setup
from fbcc.methods.settings import TRAINING, MethodSettings
from fbcc.networks.frozen import FixedTeacher
from fbcc.networks.sizes import count
from fbcc.networks.teachers import TeacherSettings


class FrozenSettings(MethodSettings):
    name: Literal["frozen"] = "frozen"

    @property
    def assigners(self) -> list[str]:
        return ["gaussians"]

    def unused(self, teacher: TeacherSettings) -> list[str]:
        return TRAINING

    def check(self, teacher: TeacherSettings) -> None:
        if not teacher.frozen:
            raise ValueError("method.name=frozen needs teacher.pretrained, and teacher.fine_tune=false")


class FrozenTeacher(Method):
    def __init__(self, settings: FrozenSettings, setup: Setup):
        super().__init__(settings, setup)
        self.teacher = FixedTeacher(self.new_teacher())

    def embed(self, images: Tensor) -> Tensor:
        """A large task is embedded first, and then travels as embeddings do."""
        return normalize(images.flatten(1) if images.shape[-1] == 1 else self.teacher(images), dim=1)

    def parameter_counts(self) -> dict[str, int]:
        return {"teacher": count(self), "students": 0, "heads": 0}
