"""Features that someone else computed. As with a frozen teacher, nothing trains."""

from typing import Literal

from torch import Tensor
from torch.nn.functional import normalize

from fbcc.methods.base import Method
from fbcc.methods.settings import TRAINING, MethodSettings
from fbcc.networks.teachers import TeacherSettings


class EmbeddingsSettings(MethodSettings):
    name: Literal["embeddings"] = "embeddings"

    @property
    def assigners(self) -> list[str]:
        return ["gaussians"]

    def unused(self, teacher: TeacherSettings) -> list[str]:
        return [*TRAINING, "teacher"]


class Embeddings(Method):
    def embed(self, images: Tensor) -> Tensor:
        return normalize(images.flatten(1), dim=1)

    def parameter_counts(self) -> dict[str, int]:
        return {"teacher": 0, "students": 0, "heads": 0}
