"""A linear map from an encoder's features to their classes' prototypes, kept true without keeping an image.

Shapes: B images, F features (and a constant 1), D values of a prototype.
"""

from collections.abc import Iterable
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from fbcc.assigners.base import Assigner, Partition, Scores
from fbcc.clustering.drift import fit_linear_drift, solve_ridge
from fbcc.data.batches import TaskInputs
from fbcc.losses.supervised import BASE_TEMPERATURE
from fbcc.methods.fnc2 import FNC2
from fbcc.networks.frozen import Frozen
from fbcc.networks.sizes import count_parameters, count_stored_values

RIDGE = 0.01  # A share of the mean variance. On Fashion-MNIST, anything from 1e-4 to this scores within two points.


class Aligned(Assigner):
    """An assigner whose parts are FNC2's prototypes, reached through a fitted linear map.

    FNC2's own projector is not used for this: after distillation, its nearest prototype is right only by chance.
    """

    def __init__(self, method: FNC2):
        super().__init__(method)
        self.alignment = Alignment(method.encoder.width, method.settings.embedding)
        self.last_encoder: Frozen | None = None  # Unlike the method's `past`, it keeps its batch statistics too.

    def start_task(self, method: FNC2) -> None:
        super().start_task(method)
        if method.task > 1:
            self.last_encoder = Frozen(deepcopy(method.encoder))

    def fit(self, method: FNC2, images: TaskInputs, partition: Partition) -> None:
        if self.last_encoder:
            self.alignment.follow((self.last_encoder(chunk), method.encoder(chunk)) for chunk in images.iter_chunks())
        sizes = images.labels.bincount()
        self.alignment.learn(
            (method.encoder(chunk), method.prototypes[labels], 1 / sizes[labels])
            for chunk, labels in images.iter_labelled_chunks()
        )

    def forward(self, method: FNC2, images: Tensor) -> Scores:
        prototypes = method.prototypes[: len(self.parts)]
        return Scores(self.alignment(method.encoder(images)) @ prototypes.T / BASE_TEMPERATURE)

    def count_parameters_by_role(self) -> dict[str, int]:
        return {"prototypes": count_stored_values(self.alignment), "copies": count_parameters(self)}


class Alignment(nn.Module):
    """Least squares over every image so far, from two sums that follow the features as they drift."""

    moments: Tensor
    """The (F, F) sum of each feature vector's product with itself."""
    targets: Tensor
    """The (F, D) sum of each feature vector's product with its prototype."""
    weight: Tensor

    def __init__(self, features: int, embedding: int):
        super().__init__()
        self.register_buffer("moments", torch.zeros(features + 1, features + 1))
        self.register_buffer("targets", torch.zeros(features + 1, embedding))
        self.register_buffer("weight", torch.zeros(features + 1, embedding))

    def forward(self, features: Tensor) -> Tensor:
        return normalize(_append_constant(features) @ self.weight, dim=1)

    def follow(self, chunks: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Move the sums by the linear map that best explains the same images' features (before, after) a task."""
        pairs = ((_append_constant(before), _append_constant(after)) for before, after in chunks)
        drift = fit_linear_drift(pairs, RIDGE)
        self.moments.copy_(drift.T @ self.moments @ drift)
        self.targets.copy_(drift.T @ self.targets)

    def learn(self, chunks: Iterable[tuple[Tensor, Tensor, Tensor]]) -> None:
        """Add chunks of new images, as (features, prototypes, weights), and fit the map again."""
        for features, prototypes, weights in chunks:
            affine = _append_constant(features)
            weighted = affine.T * weights
            self.moments += weighted @ affine
            self.targets += weighted @ prototypes
        self.weight.copy_(solve_ridge(self.moments, self.targets, RIDGE))


def _append_constant(features: Tensor) -> Tensor:
    return pad(normalize(features, dim=1), (0, 1), value=1)
