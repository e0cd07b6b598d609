"""The parts are k-means centres of each task's features, as they are when it ends.

The images are gone after that, so centres stay where they are while the features move on.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from fbcc.assigners.base import Assigner, Scores, feature_width
from fbcc.assigners.split import of_sample
from fbcc.basics import seeds
from fbcc.data.batches import TaskImages
from fbcc.grouping.partition import fitted_k_means
from fbcc.methods.base import Method, columns
from fbcc.methods.stam import STAM

SHARPNESS = 8.0  # Scales confidence, which is not calibrated. It changes no choice.


class Centres(Assigner):
    centres: Tensor
    spread: Tensor
    """The mean squared distance from an image to its centre in the newest task."""

    def __init__(self, method: Method):
        super().__init__(method)
        self.grows = isinstance(method, STAM)
        self.register_buffer("centres", torch.zeros(0, feature_width(method)))
        self.register_buffer("spread", torch.ones(()))

    def start_task(self, method: Method) -> None:
        self.centres = pad(self.centres, (0, 0, 0, method.clusters[-1]))

    def finish_task(self, method: Method, images: TaskImages) -> None:
        if isinstance(method, STAM):
            self.centres = method.widen(self.centres)
        features = of_sample(method.embed, images)
        found = fitted_k_means(features, method.clusters[-1], seeds.derive(method.setup.seed, method.task), starts=10)
        self.centres[columns(method.clusters, method.task)] = torch.from_numpy(found.cluster_centers_)
        self.spread.fill_(max(found.inertia_ / len(features), 1e-8))

    def forward(self, method: Method, images: Tensor) -> Scores:
        distances = torch.cdist(method.embed(images), self.centres, compute_mode="donot_use_mm_for_euclid_dist")
        return Scores(-SHARPNESS * distances.square() / self.spread)

    def parameter_counts(self) -> dict[str, int]:
        return {"centres": self.centres.numel()}

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        if self.grows:  # STAM's features widen with the data, so only the stored state knows how far.
            self.centres = self.centres.new_zeros(len(self.centres), state[f"{prefix}centres"].shape[1])
        super()._load_from_state_dict(state, prefix, *rest)
