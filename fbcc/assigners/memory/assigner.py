"""Gaussians on rows that never move, with a memory from which all that was learned is grouped again after each task.

The memory is a bounded number of cells. Each belongs to a part, or to none while its kind is too rare.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from fbcc.assigners.base import Grouping, KnownCluster, Regrouping, outputs_at
from fbcc.assigners.gaussians import SharedGaussians, unit
from fbcc.assigners.memory import upkeep
from fbcc.assigners.memory.cells import NO_PART, Cells
from fbcc.assigners.memory.copies import without_copies
from fbcc.assigners.memory.kinds import purity
from fbcc.assigners.memory.regrouping import Known, regrouped, split, with_new_clusters
from fbcc.basics import seeds
from fbcc.clustering import calibration
from fbcc.clustering.gaussians import USUAL_SHARE
from fbcc.clustering.joining import Rule
from fbcc.data.batches import TaskInputs
from fbcc.methods.base import Method
from fbcc.networks.weights import resize_on_load

FIRST_REACH, FIRST_IMAGES = 1.5, 2
"""Until images say otherwise, a radius is so many usual distances, as if so many images had said so."""
LEAST_REACH = 1.15
"""A cluster that is looser than the others still has a radius of so many of its own usual distances."""
LEAST_RADIUS, FURTHEST = 1e-6, 4
TAKES_WITHIN = 2
"""A correction's mean rests on few images, so it takes in a kind from this many radii away."""


class StoredCells(nn.Module):
    def __init__(self, width: int):
        super().__init__()
        for name, array in Cells.of_rows(np.zeros((0, width), np.float32), 0).arrays().items():
            self.register_buffer(name, torch.from_numpy(array))
        resize_on_load(self, *self._buffers)

    def read(self) -> Cells:
        return Cells(**{name: tensor.cpu().numpy() for name, tensor in self.named_buffers()})

    def write(self, cells: Cells) -> None:
        for name, array in cells.arrays().items():
            setattr(self, name, self.get_buffer(name).new_tensor(array))


class Memory(SharedGaussians):
    finds_its_own_count = True

    reach: Tensor
    """The radius in usual distances, as the images so far have shown it, and how many those were."""

    def __init__(self, method: Method):
        super().__init__(method)
        self.cells = StoredCells(method.setup.row_width)
        self.register_buffer("reach", torch.tensor([FIRST_REACH, FIRST_IMAGES]))

    def clusters_to_train(self, method: Method, inputs: TaskInputs, rule: Rule) -> int:
        return 0

    def start_task(self, method: Method) -> None:
        """Its parts are known only once the task is grouped."""

    def parts_of(self, task: int) -> list[int]:
        """Those that may hold images of the task."""
        cells = self.cells.read()
        reached = cells.parts[(cells.first_tasks <= task) & (task <= cells.last_tasks)]
        return sorted(set(reached.tolist()) - {NO_PART})

    def group(self, method: Method, inputs: TaskInputs, known: Sequence[KnownCluster], rule: Rule | None) -> Grouping:
        rows, seed, count = self._sample(inputs), seeds.derive(*inputs.name), method.clusters[-1]
        old, images = self._remembered(known), outputs_at(unit, inputs, rows).cpu().numpy()
        fewest = count if rule is None else rule.new or 0
        pictures, picture_of_row = without_copies(Cells.of_rows(images, method.task), old, fewest)
        cells, cell_of = old + pictures, np.arange(len(old) + len(pictures))
        if rule is None:
            regrouping = with_new_clusters(old, pictures, self._known(known, old), count, seed)
        else:
            fewer = upkeep.before_grouping(cells)
            pooled = cells.pooled(fewer)
            if np.count_nonzero(pooled.parts == NO_PART) >= fewest:
                cells, cell_of = pooled, fewer
            regrouping = regrouped(cells, self._known(known, cells), rule, seed)
        parts = regrouping.cells.parts[cell_of[len(old) :]]
        regrouping = regrouping._replace(old=old, arrived=pictures.in_parts(parts))
        return Grouping(rows, torch.from_numpy(parts[picture_of_row]), regrouping.homes, regrouping)

    def fit(self, method: Method, inputs: TaskInputs, grouping: Grouping) -> None:
        assert grouping.regrouping
        self.adopt(grouping.regrouping, method.task)

    def count_images(self, method: Method, inputs: TaskInputs, grouping: Grouping) -> dict[int, int]:
        """They are added to the cells, and the memory is then cut to size."""
        own, arrivals = self.parts_of(method.task), {}
        if own:
            choices = torch.cat([self(method, chunk).log_scores[:, own].argmax(dim=1) for chunk in inputs.plain()])
            is_placed = torch.ones(len(inputs), dtype=torch.bool)
            is_placed[grouping.rows] = grouping.labels != NO_PART
            arrivals = dict(zip(own, choices.cpu()[is_placed].bincount(minlength=len(own)).tolist(), strict=True))
        too_rare = {NO_PART: len(inputs) - sum(arrivals.values())}
        cells = upkeep.counted(self.cells.read(), arrivals | too_rare, method.task)
        self._keep(cells.pooled(upkeep.after_grouping(cells)))
        return arrivals

    def _fitted_to(self, method: Method, inputs: TaskInputs, grouping: Grouping) -> tuple[Tensor, Tensor]:
        assert grouping.regrouping and grouping.regrouping.arrived
        return self._placed(grouping.regrouping.arrived)

    def _placed(self, pictures: Cells) -> tuple[Tensor, Tensor]:
        placed = pictures[pictures.parts != NO_PART]
        return self.radii.new_tensor(placed.means), torch.tensor(placed.parts, device=self.radii.device)

    def _share_right(self, stay: Tensor, grouping: Grouping, home: Tensor) -> float:
        """With no count given, a cluster may also be half a kind, or two. Its purity shows that."""
        assert grouping.regrouping
        share = super()._share_right(stay, grouping, home)
        if grouping.regrouping.is_counted:
            return share
        cells = self.cells.read()
        cells = cells[cells.parts != NO_PART]
        return min(share, purity(cells, home.cpu().numpy()[cells.parts]))

    def regrouping(self, known: Sequence[KnownCluster], rule: Rule, count: int | None, seed: int) -> Regrouping:
        cells = self._remembered(known)
        return regrouped(cells, self._known(known, cells), rule, seed, in_all=count, afresh=True)._replace(old=cells)

    def splitting(self, known: Sequence[KnownCluster], column: int, count: int, seed: int) -> Regrouping:
        cells = self._remembered(known)
        return split(cells, self._known(known, cells), column, count, seed)._replace(old=cells)

    def most_pieces(self, cluster: KnownCluster) -> int:
        return int(np.isin(self.cells.read().parts, cluster.parts).sum())

    def adopt(self, regrouping: Regrouping, task: int) -> None:
        """Fit every part that is no correction to its cells."""
        assert regrouping.old is not None
        cells, density = regrouping.cells, self.density
        arrived = regrouping.arrived or cells[:0]
        self._add_parts(task, max(0, max(regrouping.homes) + 1 - len(self.parts)))
        covariance = upkeep.covariance_after(density.covariance().cpu().numpy(), regrouping.old, arrived, cells)
        density.keep(torch.from_numpy(covariance).to(density.factor.device))

        groups = upkeep.by_part(cells[cells.parts != NO_PART])
        fitted = [number for number, part in enumerate(self.parts) if not part.is_correction]
        density.means[fitted], density.sizes[fitted] = 0, 0
        density.means[groups.parts] = density.means.new_tensor(groups.means)
        density.sizes[groups.parts] = density.sizes.new_tensor(groups.weights)
        self._fit_radii(groups, arrived)
        self._keep(cells)

    def _fit_radii(self, groups: Cells, arrived: Cells) -> None:
        """Nearly all share one, because a loose cluster's own would take in most strangers."""
        if not (groups.weights > 1).any():
            self.radii[groups.parts] = LEAST_RADIUS
            return
        left_out = groups.spreads * np.square(groups.weights / np.maximum(groups.weights - 1, 1))
        usual = max(float(np.average(left_out, weights=groups.weights * (groups.weights > 1))), LEAST_RADIUS)
        features, parts = self._placed(arrived)
        if len(parts) >= calibration.LEAST_CASES:
            distances = calibration.held_out_distances(features, parts, self.density.means, self.density.sizes)
            shown = distances.amin(dim=1).clamp_max(FURTHEST).quantile(USUAL_SHARE) / usual
            reach, images = self.reach
            self.reach = torch.stack([reach.lerp(shown, len(parts) / (images + len(parts))), images + len(parts)])
        of_loose_ones = LEAST_REACH * left_out * (groups.weights > calibration.PRIOR_IMAGES)
        self.radii[groups.parts] = self.radii.new_tensor(np.maximum(float(self.reach[0]) * usual, of_loose_ones))

    def _keep(self, cells: Cells) -> None:
        self.cells.write(cells)
        images = np.bincount(cells.parts + 1, cells.images, len(self.parts) + 1)[1:]
        whole = np.diff(np.round(images.cumsum()), prepend=0)  # So that the rounding loses no image.
        self.parts = [part._replace(images=int(own)) for part, own in zip(self.parts, whole, strict=True)]

    def _remembered(self, known: Sequence[KnownCluster]) -> Cells:
        """The cells of a cluster that was dropped are forgotten, so that it cannot come back."""
        cells = self.cells.read()
        return cells[np.isin(cells.parts, [NO_PART, *(part for cluster in known for part in cluster.parts)])]

    def _known(self, clusters: Sequence[KnownCluster], cells: Cells) -> Known:
        corrections = [number for number, part in enumerate(self.parts) if part.is_correction]
        in_clusters = [part for cluster in clusters for part in cluster.parts]
        taken = np.full(len(cells), NO_PART)
        if set(corrections) & set(in_clusters):
            log_scores, remoteness = (each.cpu().numpy() for each in self._scores(self.radii.new_tensor(cells.means)))
            likeliest = np.array(in_clusters)[log_scores[:, in_clusters].argmax(axis=1)]
            remote = remoteness[np.arange(len(cells)), likeliest] + cells.spreads / self.radii.cpu().numpy()[likeliest]
            taken = np.where(np.isin(likeliest, corrections) & (remote <= TAKES_WITHIN), likeliest, NO_PART)
        return Known(clusters, len(self.parts), corrections, taken)

    def erase(self, parts: Sequence[int]) -> None:
        """Prediction needs no cell."""
        super().erase(parts)
        self.cells.write(self.cells.read()[:0])
