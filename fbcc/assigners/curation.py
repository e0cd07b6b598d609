"""The interfaces through which a user changes an assigner's parts, outside any task. Not every assigner has them."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from torch import Tensor

from fbcc.assigners.base import Assigner, Destinations, KnownCluster, Moves, Part, Partition, cluster_sample
from fbcc.clustering.joining import JoiningRule
from fbcc.clustering.partition import MAX_SAMPLE_SIZE
from fbcc.data.batches import TaskInputs
from fbcc.methods.base import Method


class Correctable(Assigner):
    """An assigner that can add a part for a few inputs whose cluster a user has given."""

    def cluster_task(
        self, method: Method, inputs: TaskInputs, known: Sequence[KnownCluster], rule: JoiningRule | None
    ) -> Partition:
        """Label a sample of the task's inputs, because a task's parts are fitted to labels, as a correction is."""
        return cluster_sample(method, inputs, inputs.sample_indices(MAX_SAMPLE_SIZE))

    def add_correction(self, method: Method, inputs: Tensor, towards: int, *, closely: bool) -> int:
        """Add a part for the inputs, and return its number. It leans `towards` that part, or follows them `closely`."""
        self._fit_correction(method, inputs, towards, closely=closely)
        self.parts.append(Part(self.parts[towards].task, is_correction=True, images=0))
        return len(self.parts) - 1

    def _fit_correction(self, method: Method, inputs: Tensor, towards: int, *, closely: bool) -> None:
        raise NotImplementedError

    def are_typical(self, inputs: Tensor, part: int) -> bool:
        """Return whether these inputs, taken together, could be ordinary ones of the part."""
        return False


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


def count_possible_subclusters(assigner: Assigner, cluster: KnownCluster) -> int:
    """Return the most clusters into which this one can be split. That is 0 for an assigner without a memory."""
    return assigner.count_cells(cluster) if isinstance(assigner, Regroupable) else 0
