"""The interfaces through which a user changes an assigner's parts, outside any task. Not every assigner has them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor

from fbcc.assigners.base import Assigner, Destinations, KnownCluster, Moves, Part, Partition, Scores, cluster_sample
from fbcc.clustering.gaussians import Gaussians
from fbcc.clustering.joining import JoiningRule
from fbcc.clustering.partition import MAX_SAMPLE_SIZE
from fbcc.data.batches import TaskInputs
from fbcc.data.inputs import apply_in_chunks
from fbcc.methods.base import Method


class Example(NamedTuple):
    """An image that a user has corrected. Each of the assigner's densities keeps its features."""

    digest: str
    task: int
    """The model's newest task at the time. No later network has seen the image."""
    parts: tuple[int, ...] = ()
    """The parts that were made for it. The cluster that has them is the one that the user chose."""


class Correctable(Assigner):
    """An assigner whose parts are Gaussians, and that keeps examples from which more of them are made.

    `model/corrections.py` decides which. The examples are in the order of their digests, however they came.
    """

    def __init__(self, method: Method):
        super().__init__(method)
        self.examples: list[Example] = []
        self._local_parts: list[int] = []

    def pair_densities(self, method: Method) -> Sequence[tuple[Gaussians, Callable[[Tensor], Tensor]]]:
        """Return each density, with the function that gives an input's features there."""
        raise NotImplementedError

    def score_features(self, method: Method, features: Sequence[Tensor]) -> Scores:
        """Score inputs, given their features for each density."""
        raise NotImplementedError

    def forward(self, method: Method, inputs: Tensor) -> Scores:
        return self.score_features(method, [describe(inputs) for _, describe in self.pair_densities(method)])

    def cluster_task(
        self, method: Method, inputs: TaskInputs, known: Sequence[KnownCluster], rule: JoiningRule | None
    ) -> Partition:
        """Label a sample of the task's inputs, because a task's parts are fitted to labels, as a correction is."""
        return cluster_sample(method, inputs, inputs.sample_indices(MAX_SAMPLE_SIZE))

    @property
    def local_parts(self) -> list[int]:
        """The parts that were made from examples. A correction from before release 0.5 counts as any other part."""
        return self._local_parts

    def to_record(self) -> dict[str, Any]:
        corrections = {"local_parts": list(self._local_parts), "examples": list(self.examples)}
        return super().to_record() | (corrections if self._local_parts else {})

    def restore(self, record: Mapping[str, Any]) -> None:
        super().restore(record)
        self._local_parts = list(record.get("local_parts", ()))
        self.examples = [Example(digest, task, tuple(parts)) for digest, task, parts in record.get("examples", ())]
        for density in self._list_densities():
            density.examples = density.means[:0].clone() if self.examples else None

    def add_examples(self, method: Method, inputs: Tensor, digests: Sequence[str]) -> None:
        """Keep these inputs' features, in place of any that the same images had."""
        earlier = {example.digest: example.parts for example in self.examples}
        self.examples += [Example(digest, method.task, earlier.get(digest, ())) for digest in digests]
        for density, describe in self.pair_densities(method):
            features = apply_in_chunks(describe, inputs)
            density.examples = features if density.examples is None else torch.cat([density.examples, features])
        self.keep_examples({example.digest for example in self.examples})

    def keep_examples(self, digests: Collection[str]) -> None:
        newest_rows = {example.digest: row for row, example in enumerate(self.examples)}
        rows = [newest_rows[digest] for digest in sorted(digests)]
        self.examples = [self.examples[row] for row in rows]
        for density in self._list_densities():
            density.examples = get_examples(density)[rows] if rows else None

    def score_examples(self, method: Method) -> Tensor:
        """Return the (examples, parts) scores."""
        features = [get_examples(density) for density, _ in self.pair_densities(method)]
        return self.score_features(method, features).log_scores

    def add_local_part(self, task: int) -> int:
        """Number a new part. The caller then gives it a Gaussian in each density, and a radius."""
        self.parts.append(Part(task, is_correction=True, images=0))
        self._local_parts.append(len(self.parts) - 1)
        return len(self.parts) - 1

    def locate(self, part: int) -> list[tuple[Gaussians, int]]:
        """Return each density that describes a part, with the part's position there."""
        return [(density, part) for density in self._list_densities()]

    def fit_radius(self, part: int, rows: list[int], source: int) -> None:
        """Give a local part its radius, if parts have their own. It was made for the examples in `rows`."""

    def erase(self, parts: Sequence[int]) -> None:
        self.keep_examples(())
        for density, position in (place for part in parts for place in self.locate(part)):
            density.means[position] = 0

    def _list_densities(self) -> list[Gaussians]:
        return [module for module in self.modules() if isinstance(module, Gaussians)]


def get_examples(density: Gaussians) -> Tensor:
    assert density.examples is not None
    return density.examples


class Reassignment(NamedTuple):
    """The change that the cluster table must make after an assigner has refitted its parts."""

    destinations: Destinations
    moves: Moves


@runtime_checkable
class Regroupable(Protocol):
    """An assigner that remembers enough of its images to cluster them again. Any new part belongs to `task`."""

    def regroup(
        self, known: Sequence[KnownCluster], rule: JoiningRule, count: int | None, *, task: int, seed: int
    ) -> Reassignment:
        """Cluster all that was learned afresh, into `count` clusters if that is given, and refit the parts."""

    def split(self, known: Sequence[KnownCluster], index: int, count: int, *, task: int, seed: int) -> Reassignment:
        """Split the cluster at `index` into `count` clusters, and refit the parts."""

    def count_cells(self, cluster: KnownCluster) -> int:
        """Return how many of the memory's entries are in the cluster."""

    def score_cells(self) -> tuple[Tensor, Tensor]:
        """Return the (entries, parts) scores of the memory's entries, and the number of images in each."""


def count_possible_subclusters(assigner: Assigner, cluster: KnownCluster) -> int:
    """Return the most clusters into which this one can be split. That is 0 for an assigner without a memory."""
    return assigner.count_cells(cluster) if isinstance(assigner, Regroupable) else 0
