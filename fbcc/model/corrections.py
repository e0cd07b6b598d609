"""Making a model's local parts from its examples.

They are all made afresh after every change. So they depend on which image the user put in which cluster, and never on
the rounds or the order in which that was said.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from fbcc.assigners.curation import Correctable, get_examples
from fbcc.clustering.corrections import Placement, place_closely, place_group
from fbcc.clustering.gaussians import Gaussians
from fbcc.methods.base import Method
from fbcc.model.scoring import score_clusters
from fbcc.model.table import Cluster, ClusterTable


def find_targets(assigner: Correctable, table: ClusterTable) -> dict[str, int]:
    """Return the number of each example's cluster, by its digest. One whose cluster was dropped is left out."""
    numbers = {part: cluster.number for cluster in table.clusters for part in cluster.parts}
    placed = [example for example in assigner.examples if example.parts]
    return {example.digest: numbers[example.parts[0]] for example in placed if example.parts[0] in numbers}


@torch.no_grad()
def refit(assigner: Correctable, method: Method, table: ClusterTable, targets: Mapping[str, int]) -> ClusterTable:
    """Keep only the examples in `targets`, and return the table with parts that put each in the cluster it names."""
    stale = {part for example in assigner.examples for part in example.parts}
    clusters = [replace(cluster, parts=tuple(p for p in cluster.parts if p not in stale)) for cluster in table.clusters]
    assigner.keep_examples(targets)
    fitter = _Fitter(assigner, method, replace(table, clusters=tuple(clusters)), targets)
    if targets:
        fitter.fit()
    return fitter.table.without_clusters([cluster.number for cluster in fitter.table.clusters if not cluster.parts])


def predict_examples(assigner: Correctable, method: Method, table: ClusterTable) -> list[int]:
    """Return the number of the cluster that each example gets."""
    indices = score_clusters(assigner.score_examples(method), table, assigner.local_parts).argmax(dim=1)
    return [table.clusters[index].number for index in indices.tolist()]


class _Fitter:
    """Adds parts to a table that has none for the examples. A *row* is an example's place in the assigner's list."""

    def __init__(self, assigner: Correctable, method: Method, table: ClusterTable, targets: Mapping[str, int]):
        self.assigner, self.method, self.table = assigner, method, table
        self.targets = [targets[example.digest] for example in assigner.examples]
        self.unused_parts = sorted(set(assigner.local_parts) - table.index_by_part.keys())
        self.typical_distance = cache(lambda density: density.expected_distance())
        assigner.examples = [example._replace(parts=()) for example in assigner.examples]

    def fit(self) -> None:
        """Give each group of like examples a part, and then a close one to each example that still goes elsewhere."""
        scores = self.assigner.score_examples(self.method)
        shared = [part for part in range(scores.shape[1]) if part not in self.assigner.local_parts]
        clustered = [part for part in shared if part in self.table.index_by_part] or shared
        sources = [clustered[choice] for choice in scores[:, clustered].argmax(dim=1).tolist()]
        groups = defaultdict(list)
        for row, pair in enumerate(zip(self.targets, sources, strict=True)):
            groups[pair].append(row)
        for (target, source), rows in groups.items():
            own = [part for part in self._get_cluster(target).parts if part in clustered]
            self._add_group(rows, source, own, scores[rows].sum(dim=0))

        while misplaced := [row for row in self._find_misplaced() if len(self.assigner.examples[row].parts) == 1]:
            scores, parts = self.assigner.score_examples(self.method), list(self.table.index_by_part)
            for row in misplaced:
                # Another density may be higher there than the source's ever gets, so the part goes in the winner's.
                winner = parts[int(scores[row, parts].argmax())]
                source = self._choose_beside(winner, clustered, scores[row], default=sources[row])
                places = self.assigner.locate(source)
                self._add_part([row], source, [place_closely(d, get_examples(d)[[row]], at) for d, at in places])

    def _add_group(self, rows: list[int], source: int, own_parts: list[int], scores: Tensor) -> None:
        """Add the part of examples that `source` had. It leans towards the nearest of their cluster's `own_parts`."""
        places = self.assigner.locate(source)
        if source in own_parts:  # They only confirm what the model does. A part for them would take its neighbours'.
            self._add_part(rows, source, [Placement(density.means[at], 0) for density, at in places], is_empty=True)
            return
        towards = self._choose_beside(source, own_parts, scores, default=source)
        placements = [
            place_group(density, get_examples(density)[rows], at, start, self.typical_distance(density))
            for (density, at), (_, start) in zip(places, self.assigner.locate(towards), strict=True)
        ]
        self._add_part(rows, source, placements)

    def _choose_beside(self, part: int, candidates: list[int], scores: Tensor, *, default: int) -> int:
        """Return the likeliest of the candidates that the densities of `part` describe."""
        beside = [each for each in candidates if self._get_densities(each) == self._get_densities(part)]
        return max(beside, key=lambda each: float(scores[each]), default=default)

    def _add_part(self, rows: list[int], source: int, placements: list[Placement], *, is_empty: bool = False) -> None:
        assigner, fitted_rows = self.assigner, [] if is_empty else rows
        part = self._take_part(assigner.parts[source].task)
        for (density, position), (mean, credit) in zip(assigner.locate(part), placements, strict=True):
            density.set_correction(position, mean, len(fitted_rows), credit)
        assigner.fit_radius(part, fitted_rows, source)
        cluster = self._get_cluster(self.targets[rows[0]])
        self.table = self.table.with_cluster(replace(cluster, parts=(*cluster.parts, part)))
        for row in rows:
            assigner.examples[row] = assigner.examples[row]._replace(parts=(*assigner.examples[row].parts, part))

    def _take_part(self, task: int) -> int:
        """Return an unused part of that task, or else a new one."""
        part = next((part for part in self.unused_parts if self.assigner.parts[part].task == task), None)
        if part is None:
            return self.assigner.add_local_part(task)
        self.unused_parts.remove(part)
        return part

    def _find_misplaced(self) -> list[int]:
        predicted = predict_examples(self.assigner, self.method, self.table)
        return [row for row, number in enumerate(predicted) if number != self.targets[row]]

    def _get_cluster(self, number: int) -> Cluster:
        return next(cluster for cluster in self.table.clusters if cluster.number == number)

    def _get_densities(self, part: int) -> list[Gaussians]:
        return [density for density, _ in self.assigner.locate(part)]
