"""The method that returns its rows: a frozen teacher's, or a user's embeddings. Nothing trains, so it is not FBCC."""

from typing import Literal

from torch import Tensor
from torch.nn.functional import normalize

from fbcc.methods.base import Method
from fbcc.methods.settings import MethodSettings
from fbcc.networks.teachers import TeacherSettings


class IdentitySettings(MethodSettings):
    takes_rows = True
    default_assigner = "memory"


class FrozenSettings(IdentitySettings):
    name: Literal["frozen"] = "frozen"

    def check(self, teacher: TeacherSettings) -> None:
        if not teacher.is_frozen:
            raise ValueError("method.name=frozen needs teacher.pretrained, and teacher.fine_tune=false")


class EmbeddingsSettings(IdentitySettings):
    name: Literal["embeddings"] = "embeddings"

    def has_backbone(self, teacher: TeacherSettings) -> bool:
        return False


class CeilingSettings(IdentitySettings):
    """The Gaussians of `frozen`, fitted to the true classes: what a perfect split of each task would score."""

    supervised = True
    default_assigner = "gaussians"

    name: Literal["ceiling"] = "ceiling"


class Identity(Method):
    """A method whose features are its rows, at unit length. A subclass may train heads on them."""

    def embed(self, rows: Tensor) -> Tensor:
        return normalize(rows, dim=1)

    def count_parameters_by_role(self) -> dict[str, int]:
        return {"teacher": 0, "students": 0, "heads": 0}
