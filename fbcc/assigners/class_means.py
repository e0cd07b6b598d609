"""iCaRL's rule: the parts are the mean features of each class's kept images, computed afresh after every task."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from fbcc.assigners.base import Assigner, Partition, Scores
from fbcc.data.batches import TaskInputs
from fbcc.data.inputs import apply_in_chunks
from fbcc.methods.base import Method
from fbcc.methods.classifier import Classifier

SHARPNESS = 20.0  # Scales confidence, which is not calibrated. It changes no choice.


class ClassMeans(Assigner):
    means: Tensor

    def __init__(self, method: Classifier):
        super().__init__(method)
        self.register_buffer("means", torch.zeros(method.settings.capacity, method.encoder.width))

    def fit(self, method: Method, images: TaskInputs, partition: Partition) -> None:
        kept, labels = method.get_kept_images()
        if images.settings.flip:  # Mirror images count where the augmentation says that they keep their class.
            kept, labels = torch.cat([kept, kept.flip(3)]), labels.repeat(2)
        features = apply_in_chunks(method.embed, kept)
        sums = one_hot(labels, len(self.means)).T.float() @ normalize(features, dim=1)
        self.means.copy_(normalize(sums, dim=1))

    def forward(self, method: Method, images: Tensor) -> Scores:
        # Among unit vectors, the nearest has the largest product.
        return Scores(SHARPNESS * normalize(method.embed(images), dim=1) @ self.means[: len(self.parts)].T)

    def erase(self, parts: Sequence[int]) -> None:
        self.means[list(parts)] = 0

    def count_parameters_by_role(self) -> dict[str, int]:
        return {"centres": self.means.numel()}
