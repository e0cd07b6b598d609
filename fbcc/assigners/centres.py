"""The parts are k-means centres of each task's features, as they are when it ends.

The images are gone after that, so centres stay where they are while the features move on.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from fbcc.assigners.base import Assigner, Partition, Scores, embed_sample, measure_feature_width
from fbcc.basics import seeds
from fbcc.clustering.partition import fit_k_means
from fbcc.data.batches import TaskInputs
from fbcc.methods.base import Method
from fbcc.networks.weights import resize_on_load

SHARPNESS = 8.0  # Scales confidence, which is not calibrated. It changes no choice.


class Centres(Assigner):
    centres: Tensor
    spread: Tensor
    """The mean squared distance from an image to its centre in the newest task."""

    def __init__(self, method: Method):
        super().__init__(method)
        self.register_buffer("centres", torch.zeros(0, measure_feature_width(method)))
        self.register_buffer("spread", torch.ones(()))
        resize_on_load(self, "centres")

    def start_task(self, method: Method) -> None:
        super().start_task(method)
        self.centres = pad(self.centres, (0, 0, 0, method.clusters[-1]))

    def fit(self, method: Method, inputs: TaskInputs, partition: Partition) -> None:
        self.centres = method.pad_old_features(self.centres)
        task_parts = self.get_task_parts(method.task)
        features = embed_sample(method.embed, inputs, partition.sample)
        k_means = fit_k_means(features, len(task_parts), seeds.derive(method.setup.seed, method.task), starts=10)
        self.centres[task_parts] = torch.from_numpy(k_means.cluster_centers_).to(self.centres)
        self.spread.fill_(max(k_means.inertia_ / len(features), 1e-8))

    def forward(self, method: Method, inputs: Tensor) -> Scores:
        distances = torch.cdist(method.embed(inputs), self.centres, compute_mode="donot_use_mm_for_euclid_dist")
        return Scores(-SHARPNESS * distances.square() / self.spread)

    def erase(self, parts: Sequence[int]) -> None:
        self.centres[list(parts)] = 0

    def count_parameters_by_role(self) -> dict[str, int]:
        return {"centres": self.centres.numel()}
