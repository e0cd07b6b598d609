"""The common ground of CaSSLe, LUMP and CCL: one encoder, trained without labels, and centres on its features."""

from torch import Tensor
from torch.nn.functional import normalize

from fbcc.data.files import Shape
from fbcc.methods.base import Frozen, count
from fbcc.methods.parts.centres import NearestCentre
from fbcc.networks.teachers import TeacherSettings


class Representation(NearestCentre):
    def __init__(self, teacher: TeacherSettings, shape: Shape, seed: int):
        super().__init__(teacher, shape, seed)
        self.encoder = self.new_teacher()
        self.add_centres(self.encoder.width)

    def embed(self, images: Tensor) -> Tensor:
        return normalize(self.encoder(images), dim=1)

    def parameter_counts(self) -> dict[str, int]:
        copies = count(*(module for module in self.children() if isinstance(module, Frozen)))
        return {
            "teacher": count(self.encoder),
            "students": 0,
            "heads": 0,
            "copies": copies,
            "projectors": count(self) - count(self.encoder) - copies,
            "centres": self.centres.numel(),
        }
