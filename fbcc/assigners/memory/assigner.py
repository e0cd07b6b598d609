"""Gaussians on rows that never move, with a memory from which all that was learned is clustered again after each task.

The memory is a bounded number of cells. Each belongs to a part, or to none while its class is too rare.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fbcc.assigners.base import KnownCluster, Partition, embed_sample
from fbcc.assigners.curation import Reassignment
from fbcc.assigners.gaussians import SharedGaussians, normalise_rows
from fbcc.assigners.memory import upkeep
from fbcc.assigners.memory.candidates import agreement_with_regrouping, neighbour_purity
from fbcc.assigners.memory.cells import NO_PART, Cells
from fbcc.assigners.memory.duplicates import pool_duplicates
from fbcc.assigners.memory.regrouping import CurrentClusters, Regrouping, add_clusters, regroup_cells, split_cluster
from fbcc.basics import seeds
from fbcc.clustering import calibration
from fbcc.clustering.gaussians import RADIUS_QUANTILE
from fbcc.clustering.joining import JoiningRule
from fbcc.data.batches import TaskInputs
from fbcc.methods.base import Method
from fbcc.networks.weights import resize_on_load

INITIAL_REACH, INITIAL_REACH_WEIGHT = 1.5, 2
"""The first estimate of a radius, in mean spreads, and the number of images that this estimate counts as."""
MIN_REACH = 1.15
"""The smallest radius of a part that is looser than the others, in its own spreads."""
MIN_RADIUS = 1e-6
MAX_DISTANCE = 4
"""The largest squared distance between unit vectors."""
CORRECTION_REACH = 2
"""The remoteness within which a correction attracts cells. It is above 1, because its mean rests on few images."""


@dataclass(frozen=True, kw_only=True)
class MemoryPartition(Partition):
    """A partition that also places the cells of earlier tasks. Its `labels` are the parts' own numbers."""

    old_cells: Cells
    """The memory as it was before the task."""
    task_cells: Cells
    """The task's images in their parts, with one cell for each image or set of near-duplicates."""
    regrouping: Regrouping
    has_given_count: bool


class StoredCells(nn.Module):
    """The cells as buffers, so that a state dict holds them."""

    def __init__(self, width: int):
        super().__init__()
        for name, array in Cells.from_rows(np.zeros((0, width), np.float32), 0).to_arrays().items():
            self.register_buffer(name, torch.from_numpy(array))
        resize_on_load(self, *self._buffers)

    def read(self) -> Cells:
        return Cells(**{name: tensor.cpu().numpy() for name, tensor in self.named_buffers()})

    def write(self, cells: Cells) -> None:
        for name, array in cells.to_arrays().items():
            setattr(self, name, self.get_buffer(name).new_tensor(array))


class Memory(SharedGaussians):
    """The assigner that is `Regroupable`."""

    finds_cluster_count = True

    reach: Tensor
    """Two values: the radius in mean spreads, as the images so far have shown it, and the number of those images."""

    def __init__(self, method: Method):
        super().__init__(method)
        self.cells = StoredCells(method.setup.row_width)
        self.register_buffer("reach", torch.tensor([INITIAL_REACH, INITIAL_REACH_WEIGHT]))

    def choose_cluster_count(self, method: Method, inputs: TaskInputs, rule: JoiningRule) -> int:
        return 0

    def start_task(self, method: Method) -> None:
        """Add no part, because their number is known only once the task is clustered."""

    def get_task_parts(self, task: int) -> list[int]:
        """Return the parts that may hold images of the task."""
        cells = self.cells.read()
        parts = cells.parts[(cells.first_tasks <= task) & (task <= cells.last_tasks)]
        return sorted(set(parts.tolist()) - {NO_PART})

    def cluster_task(
        self, method: Method, inputs: TaskInputs, known: Sequence[KnownCluster], rule: JoiningRule | None
    ) -> MemoryPartition:
        sample = self._choose_sample(inputs)
        seed, count = seeds.derive(*inputs.seed_key), method.clusters[-1]
        min_cells = count if rule is None else rule.new_clusters or 0
        old_cells = self._read_cells(known)
        rows = embed_sample(normalise_rows, inputs, sample).cpu().numpy()
        task_cells, cell_by_row = pool_duplicates(Cells.from_rows(rows, method.task), old_cells, min_cells)
        cells = old_cells + task_cells
        positions = np.arange(len(cells))  # Where each of the old cells and the task's lies in `cells`.
        if rule is None:
            regrouping = add_clusters(old_cells, task_cells, self._describe_clusters(known, old_cells), count, seed)
        else:
            labels = upkeep.plan_pooling_by_island(cells)
            pooled = cells.pool(labels)
            if np.count_nonzero(pooled.parts == NO_PART) >= min_cells:
                cells, positions = pooled, labels
            regrouping = regroup_cells(cells, self._describe_clusters(known, cells), rule, seed)
        parts = regrouping.cells.parts[positions[len(old_cells) :]]
        return MemoryPartition(
            sample,
            torch.from_numpy(parts[cell_by_row]),
            regrouping.destinations,
            regrouping.moves,
            old_cells=old_cells,
            task_cells=task_cells.with_parts(parts),
            regrouping=regrouping,
            has_given_count=rule is None,
        )

    def fit(self, method: Method, inputs: TaskInputs, partition: Partition) -> None:
        assert isinstance(partition, MemoryPartition)
        self._refit(partition.regrouping, partition.old_cells, partition.task_cells, method.task)

    def count_images(self, method: Method, inputs: TaskInputs, partition: Partition) -> dict[int, int]:
        """Add the task's images to the counts of the cells, and return how many chose each part."""
        task_parts = self.get_task_parts(method.task)
        images_by_part = {}
        if task_parts:
            has_part = torch.ones(len(inputs), dtype=torch.bool)
            has_part[partition.sample] = partition.labels != NO_PART
            choices = self._choose_among(task_parts, method, inputs).cpu()[has_part]
            images_by_part = dict(zip(task_parts, choices.bincount(minlength=len(task_parts)).tolist(), strict=True))
        too_rare = {NO_PART: len(inputs) - sum(images_by_part.values())}
        self._write_cells(upkeep.add_counts(self.cells.read(), images_by_part | too_rare, method.task))
        return images_by_part

    def compress(self) -> None:
        cells = self.cells.read()
        self._write_cells(cells.pool(upkeep.plan_pooling_by_part(cells)))

    def _get_fitted_features(self, method: Method, inputs: TaskInputs, partition: Partition) -> tuple[Tensor, Tensor]:
        assert isinstance(partition, MemoryPartition)
        return self._to_tensors(partition.task_cells)

    def _to_tensors(self, cells: Cells) -> tuple[Tensor, Tensor]:
        """Return the means and the parts of those cells that have a part."""
        cells = cells.select_placed()
        return self.radii.new_tensor(cells.means), torch.tensor(cells.parts, device=self.radii.device)

    def _estimate_accuracy(self, keeps_cluster: Tensor, partition: Partition, indices: Tensor) -> float:
        """Cap the estimate by how well the clusters hold together, because one may be half a class, or two."""
        assert isinstance(partition, MemoryPartition)
        accuracy = super()._estimate_accuracy(keeps_cluster, partition, indices)
        cells = self.cells.read()
        cells = cells.select_placed()
        labels = indices.cpu().numpy()[cells.parts]
        cap = neighbour_purity(cells, labels)
        if partition.has_given_count:  # The purity also allows for a wrong count, so alone it is 15 to 25 points low.
            cap = max(cap, agreement_with_regrouping(cells, labels))
        return min(accuracy, cap)

    def regroup(
        self, known: Sequence[KnownCluster], rule: JoiningRule, count: int | None, *, task: int, seed: int
    ) -> Reassignment:
        cells = self._read_cells(known)
        current = self._describe_clusters(known, cells)
        regrouping = regroup_cells(cells, current, rule, seed, total=count, protect_counted=False)
        self._refit(regrouping, cells, cells[:0], task)
        return Reassignment(regrouping.destinations, regrouping.moves)

    def split(self, known: Sequence[KnownCluster], index: int, count: int, *, task: int, seed: int) -> Reassignment:
        cells = self._read_cells(known)
        regrouping = split_cluster(cells, self._describe_clusters(known, cells), index, count, seed)
        self._refit(regrouping, cells, cells[:0], task)
        return Reassignment(regrouping.destinations, regrouping.moves)

    def count_cells(self, cluster: KnownCluster) -> int:
        return int(np.isin(self.cells.read().parts, cluster.parts).sum())

    def score_cells(self) -> tuple[Tensor, Tensor]:
        cells = self.cells.read()
        cells = cells.select_placed()
        return self._score_rows(self.radii.new_tensor(cells.means))[0], self.radii.new_tensor(cells.images)

    @torch.no_grad()
    def _refit(self, regrouping: Regrouping, old_cells: Cells, task_cells: Cells, task: int) -> None:
        """Store the regrouped cells, and fit every part that is no correction to them."""
        cells, density = regrouping.cells, self.density
        self._add_parts(task, max(0, max(regrouping.destinations) + 1 - len(self.parts)))
        covariance = upkeep.update_covariance(density.covariance().cpu().numpy(), old_cells, task_cells, cells)
        density.replace_covariance(torch.from_numpy(covariance).to(density.factor.device))

        groups = upkeep.pool_by_part(cells.select_placed())
        fitted_parts = [number for number, part in enumerate(self.parts) if not part.is_correction]
        density.means[fitted_parts] = 0
        density.sizes[fitted_parts] = 0
        density.means[groups.parts] = density.means.new_tensor(groups.means)
        density.sizes[groups.parts] = density.sizes.new_tensor(groups.weights)
        self._fit_radii(groups, task_cells)
        self._write_cells(cells)

    def _fit_radii(self, groups: Cells, task_cells: Cells) -> None:
        """Give nearly all parts one radius, because a loose part's own would take in most unfamiliar images."""
        if not (groups.weights > 1).any():
            self.radii[groups.parts] = MIN_RADIUS
            return
        # The spreads as they would be if each image were left out of its mean.
        spreads = groups.spreads * np.square(groups.weights / np.maximum(groups.weights - 1, 1))
        mean_spread = max(float(np.average(spreads, weights=groups.weights * (groups.weights > 1))), MIN_RADIUS)
        features, parts = self._to_tensors(task_cells)
        if len(parts) >= calibration.MIN_IMAGES:
            distances = calibration.held_out_distances(features, parts, self.density.means, self.density.sizes)
            task_reach = distances.amin(dim=1).clamp_max(MAX_DISTANCE).quantile(RADIUS_QUANTILE) / mean_spread
            reach, earlier_images = self.reach
            all_images = earlier_images + len(parts)
            self.reach = torch.stack([reach.lerp(task_reach, len(parts) / all_images), all_images])
        min_radii = MIN_REACH * spreads * (groups.weights > calibration.PRIOR_IMAGES)
        self.radii[groups.parts] = self.radii.new_tensor(np.maximum(float(self.reach[0]) * mean_spread, min_radii))

    def _write_cells(self, cells: Cells) -> None:
        """Store the cells, and give each part the number of images in its cells."""
        self.cells.write(cells)
        images = np.bincount(cells.parts + 1, cells.images, len(self.parts) + 1)[1:]
        rounded = np.diff(np.round(images.cumsum()), prepend=0)  # So that the rounding loses no image.
        self.parts = [part._replace(images=int(count)) for part, count in zip(self.parts, rounded, strict=True)]

    def _read_cells(self, known: Sequence[KnownCluster]) -> Cells:
        """Return the cells, without those of any cluster that was dropped, so that it cannot come back."""
        cells = self.cells.read()
        return cells[np.isin(cells.parts, [NO_PART, *(part for cluster in known for part in cluster.parts)])]

    def _describe_clusters(self, known: Sequence[KnownCluster], cells: Cells) -> CurrentClusters:
        corrections = [number for number, part in enumerate(self.parts) if part.is_correction]
        clustered_parts = [part for cluster in known for part in cluster.parts]
        correction_by_cell = np.full(len(cells), NO_PART)
        if set(corrections) & set(clustered_parts):
            scores = self._score_rows(self.radii.new_tensor(cells.means))
            log_scores, remoteness = (tensor.cpu().numpy() for tensor in scores)
            likeliest = np.array(clustered_parts)[log_scores[:, clustered_parts].argmax(axis=1)]
            radii = self.radii.cpu().numpy()[likeliest]
            image_remoteness = remoteness[np.arange(len(cells)), likeliest] + cells.spreads / radii
            is_attracted = np.isin(likeliest, corrections) & (image_remoteness <= CORRECTION_REACH)
            correction_by_cell = np.where(is_attracted, likeliest, NO_PART)
        return CurrentClusters(known, len(self.parts), corrections, correction_by_cell)

    def erase(self, parts: Sequence[int]) -> None:
        """Wipe the parts, and all the cells too, because prediction needs none."""
        super().erase(parts)
        self.cells.write(self.cells.read()[:0])
