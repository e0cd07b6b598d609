"""The parts are Gaussians on the rows, which never move. All tasks share that space, so they share one covariance too.

A method that trains on the rows decides only how each task is partitioned.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from fbcc.assigners.base import KnownCluster, Part, Partition, Scores, cluster_sample, embed_sample
from fbcc.assigners.curation import Correctable
from fbcc.basics import seeds
from fbcc.clustering import calibration
from fbcc.clustering.coverage import choose_covering_sample
from fbcc.clustering.gaussians import EMPTY_LOG_SCORE, PooledGaussians
from fbcc.clustering.joining import JoiningRule
from fbcc.clustering.partition import MAX_SAMPLE_SIZE
from fbcc.data.batches import TaskInputs
from fbcc.methods.base import Method
from fbcc.networks.sizes import count_stored_values
from fbcc.networks.weights import resize_on_load

SHRINKAGE = 1.0  # Thousands of features, and often only hundreds of images.
MIN_IMAGES_TO_WIDEN = 3


def normalise_rows(rows: Tensor) -> Tensor:
    return normalize(rows, dim=1)


class SharedGaussians(Correctable):
    radii: Tensor
    """The parts' radii, in Euclidean distances: later tasks change the covariance, and the images are gone by then."""

    def __init__(self, method: Method):
        super().__init__(method)
        self.density = PooledGaussians(method.setup.row_width, SHRINKAGE)
        self.register_buffer("radii", torch.ones(0))
        resize_on_load(self, "radii")

    def start_task(self, method: Method) -> None:
        self._add_parts(method.task, method.clusters[-1])

    def _add_parts(self, task: int, count: int) -> None:
        self.parts += [Part(task)] * count
        self.density.grow(count)
        self.radii = pad(self.radii, (0, count), value=1)

    def cluster_task(
        self, method: Method, inputs: TaskInputs, known: Sequence[KnownCluster], rule: JoiningRule | None
    ) -> Partition:
        return cluster_sample(method, inputs, self._choose_sample(inputs))

    def _choose_sample(self, inputs: TaskInputs) -> Tensor:
        """Choose a sample that misses no rare class. Rows are cheap, so all of them are looked at."""
        if len(inputs) <= MAX_SAMPLE_SIZE:
            return torch.arange(len(inputs))
        embed = partial(embed_sample, normalise_rows, inputs)
        return choose_covering_sample(embed, len(inputs), seeds.generator(*inputs.seed_key, "sample"))

    def fit(self, method: Method, inputs: TaskInputs, partition: Partition) -> None:
        task_parts = self.get_task_parts(method.task)
        features = embed_sample(normalise_rows, inputs, partition.sample)
        self.density.add(features, partition.labels, task_parts)
        means, sizes = self.density.means[task_parts], self.density.sizes[task_parts]
        distances = calibration.held_out_distances(features, partition.labels, means, sizes)
        self.radii[task_parts] = calibration.fit_radii(distances, partition.labels)

    def fit_temperature(
        self, method: Method, inputs: TaskInputs, partition: Partition, index_by_part: Mapping[int, int]
    ) -> float | None:
        """Return the temperature at which the task's images, held out, are on average as sure as they are right."""
        features, parts = self._get_fitted_features(method, inputs, partition)
        indices = torch.tensor([index_by_part.get(part, -1) for part in range(len(self.parts))], device=parts.device)
        if (indices[parts] >= 0).sum() < calibration.MIN_IMAGES:
            return None
        density = self.density
        whitened, means = density.whiten(features), density.whiten(density.means)
        distances = calibration.held_out_distances(whitened, parts, means, density.sizes)
        part_scores = density.log_scores(distances).clamp_min(EMPTY_LOG_SCORE)
        clusters = indices[indices >= 0].unique()
        scores = torch.stack([part_scores[:, indices == index].logsumexp(dim=1) for index in clusters], dim=1)
        keeps_cluster = clusters[scores.argmax(dim=1)] == indices[parts]
        return calibration.fit_temperature(scores, self._estimate_accuracy(keeps_cluster, partition, indices))

    def _get_fitted_features(self, method: Method, inputs: TaskInputs, partition: Partition) -> tuple[Tensor, Tensor]:
        """Return the task's unit features that have a part, and their parts."""
        task_parts = torch.tensor(self.get_task_parts(method.task), device=inputs.device)
        return embed_sample(normalise_rows, inputs, partition.sample), task_parts[partition.labels]

    def _estimate_accuracy(self, keeps_cluster: Tensor, partition: Partition, indices: Tensor) -> float:
        """Return the share of images that keep their cluster when held out. `indices` has each part's cluster."""
        return float(keeps_cluster.float().mean())

    def pair_densities(self, method: Method) -> list[tuple[PooledGaussians, Callable[[Tensor], Tensor]]]:
        return [(self.density, normalise_rows)]

    def score_features(self, method: Method, features: Sequence[Tensor]) -> Scores:
        return Scores(*self._score_rows(features[0]))

    def _score_rows(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        remoteness = torch.cdist(rows, self.density.means).square() / self.radii
        return self.density.log_scores(self.density.distances(rows)), remoteness

    def score_as_unseen(self, method: Method, inputs: Tensor) -> Scores:
        distances = self.density.distances(normalise_rows(inputs))
        task_parts = torch.tensor(self.get_task_parts(method.task), device=inputs.device)
        parts = task_parts[self.density.log_scores(distances)[:, task_parts].argmax(dim=1)]
        return Scores(self.density.log_scores(self.density.leave_one_out_distances(distances, parts)))

    def fit_radius(self, part: int, rows: list[int], source: int) -> None:
        # A mean of few images strays, but one or two must not make a whole region familiar.
        widening = 1 + 1 / len(rows) if len(rows) >= MIN_IMAGES_TO_WIDEN else 1.0
        self.radii = pad(self.radii, (0, len(self.parts) - len(self.radii)), value=1)
        self.radii[part] = self.radii[source] * widening

    def count_parameters_by_role(self) -> dict[str, int]:
        return {"experts": count_stored_values(self)}
