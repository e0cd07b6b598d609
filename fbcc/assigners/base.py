"""The interface between an assigner and a model, and the words that both use.

part         One thing that an assigner scores inputs against, such as a head's output, a centre or a Gaussian.
cluster      What the user sees. It has one or more parts, and a *number* that never changes.
index        A cluster's position in the cluster table, and so its column in a model's scores. It may change.
destination  The index of the cluster that a part is to be in.
partition    The division of one task's inputs into parts.
class        The true category of an image, which clustering never sees. The manual calls it a kind.
radius       The squared distance from a part within which most of its images lie.
remoteness   A squared distance from a part, divided by its radius. Above 1, the input is unfamiliar to that part.

Shapes: B inputs, N sampled inputs, P parts over all tasks.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from fbcc.basics import seeds
from fbcc.basics.errors import BadInput
from fbcc.clustering.count import estimate_cluster_count
from fbcc.clustering.joining import JoiningRule
from fbcc.clustering.partition import MAX_SAMPLE_SIZE, choose_partition
from fbcc.data.batches import TaskInputs
from fbcc.methods.base import Method

Destinations = Mapping[int, int | None]
"""The destinations of old or new parts: a known cluster's index, a later index for a new cluster, or None for none."""
Moves = Sequence[tuple[int, int | None, int]]
"""The images of earlier tasks that change their cluster, as (old index, new index or None, number of images)."""


class Part(NamedTuple):
    """One thing that an assigner scores inputs against. Parts are numbered from 0 in the order in which they came."""

    task: int
    """The task that fitted the part. A correction has the task of the part that had its images."""
    is_correction: bool = False
    images: int | None = None
    """The number of its task's images that chose the part, if that was recorded."""


class KnownCluster(Protocol):
    """What an assigner needs to know of a cluster that the model already has."""

    @property
    def parts(self) -> tuple[int, ...]: ...

    @property
    def is_edited(self) -> bool:
        """Whether a user named, merged, split or corrected the cluster."""

    @property
    def counted(self) -> bool:
        """Whether the cluster was made to meet a count that a user gave."""


@dataclass(frozen=True)
class Partition:
    """The division of a task's inputs into parts. It is found once, and every assigner of the model is fitted to it."""

    sample: Tensor
    """The (N,) positions in the task of the inputs on which the partition was found."""
    labels: Tensor
    """The (N,) parts of those inputs, counted from the task's first. Empty if the parts are the method's outputs."""
    destinations: Destinations | None = None
    """The parts' destinations, if they are known before the fit."""
    moves: Moves = ()


class Scores(NamedTuple):
    log_scores: Tensor
    """The (B, P) scores. The largest gives an input's part when its task is unknown."""
    remoteness: Tensor | None = None
    """The (B, P) remoteness, if the assigner's parts have radii."""


class Assigner(nn.Module):
    """The owner of a model's parts, which fits them when a task ends and scores inputs against them.

    It is handed the method in each call and never holds it, so their tensors are stored apart. Each of its hooks runs
    right after the method's. `curation.py` has the interfaces through which a user changes the parts.
    """

    finds_cluster_count: ClassVar[bool] = False
    """Whether the assigner can cluster a task without a count. A method that takes no step then needs none either."""

    def __init__(self, method: Any):
        super().__init__()
        self.parts: list[Part] = []

    @property
    def local_parts(self) -> Collection[int]:
        """The parts that count only where they win, and so add nothing to any other image's scores."""
        return ()

    def to_record(self) -> dict[str, Any]:
        """Return what the assigner holds, apart from its tensors."""
        return {"parts": [part._asdict() for part in self.parts]}

    def restore(self, record: Mapping[str, Any]) -> None:
        self.parts = [Part(**part) for part in record["parts"]]

    def get_task_parts(self, task: int) -> list[int]:
        """Return the numbers of the parts that a task fitted."""
        return [number for number, part in enumerate(self.parts) if part.task == task and not part.is_correction]

    def choose_cluster_count(self, method: Method, inputs: TaskInputs, rule: JoiningRule) -> int:
        """Return how many clusters the method is to learn on a task that came without a count."""
        describe: Callable[[Tensor], Tensor] = method.embed
        if not method.setup.teacher.pretrained:  # A teacher that has yet to learn these images describes them poorly.
            describe = partial(inputs.embed_before_training, method.embed)
        points = embed_sample(describe, inputs, inputs.sample_indices(MAX_SAMPLE_SIZE))
        return max(estimate_cluster_count(points, method.setup.seed), rule.new_clusters or 1)

    def start_task(self, method: Any) -> None:
        """Make room for one part for each of the task's clusters."""
        self.parts += [Part(method.task)] * method.clusters[-1]

    def cluster_task(
        self, method: Any, inputs: TaskInputs, known: Sequence[KnownCluster], rule: JoiningRule | None
    ) -> Partition:
        """Divide the task's inputs into parts. With a `rule`, some of them may belong to `known` clusters."""
        return Partition(inputs.sample_indices(MAX_SAMPLE_SIZE), torch.zeros(0, dtype=torch.long))

    def fit(self, method: Any, inputs: TaskInputs, partition: Partition) -> None:
        """Fit the task's parts. `inputs.replayed` holds the images that the method had kept before this task."""

    def count_images(self, method: Any, inputs: TaskInputs, partition: Partition) -> dict[int, int]:
        """Record how many of the task's inputs choose each of its parts, and return those counts by part."""
        task_parts = self.get_task_parts(method.task)
        counts = self._choose_among(task_parts, method, inputs).bincount(minlength=len(task_parts))
        images_by_part = dict(zip(task_parts, counts.tolist(), strict=True))
        for part, images in images_by_part.items():
            self.parts[part] = Part(method.task, images=images)
        return images_by_part

    def _choose_among(self, parts: list[int], method: Any, inputs: TaskInputs) -> Tensor:
        """Return each input's likeliest part, as a position in `parts`."""
        return torch.cat([self(method, chunk).log_scores[:, parts].argmax(dim=1) for chunk in inputs.iter_chunks()])

    def compress(self) -> None:
        """Cut what the assigner remembers of its images to size, once the task's images are counted."""

    def fit_temperature(
        self, method: Any, inputs: TaskInputs, partition: Partition, index_by_part: Mapping[int, int]
    ) -> float | None:
        """Return the divisor of the scores that calibrates confidence, or None if the assigner cannot tell."""
        return None

    def end_task(self) -> None:
        """Drop whatever only a task in progress needs. It runs on every worker, and on a model that is loaded."""

    def forward(self, method: Any, inputs: Tensor) -> Scores:
        raise NotImplementedError

    def score_as_unseen(self, method: Any, inputs: Tensor) -> Scores:
        """Score inputs of the newest task as if each had been left out of the fit, where the assigner can do that."""
        return self(method, inputs)

    def get_joining_remoteness(self, scores: Scores) -> Tensor | None:
        """Return the remoteness that decides whether a new part joins a known cluster."""
        return scores.remoteness

    def erase(self, parts: Sequence[int]) -> None:
        """Wipe what these parts say of their images. They are in no cluster, so no prediction changes."""

    def count_parameters_by_role(self) -> dict[str, int]:
        """Return the numbers of values kept, by what they are for. The model adds them to the method's."""
        return {}


def cluster_sample(method: Method, inputs: TaskInputs, sample: Tensor) -> Partition:
    """Return the partition that best keeps neighbours together: the method's own, or one found on its features.

    A supervised method's is that of the labels.
    """
    if method.settings.supervised:
        return Partition(sample, inputs.labels[sample] - sum(method.clusters[:-1]))
    described = [method.describe(chunk) for chunk in inputs.iter_chunks_at(sample)]
    spaces = [torch.cat(pieces) for pieces in zip(*(chunk.feature_spaces for chunk in described), strict=True)]
    proposals = [torch.cat(pieces) for pieces in zip(*(chunk.partitions for chunk in described), strict=True)]
    seed = seeds.derive(method.setup.seed, method.task)
    return Partition(sample, choose_partition(spaces, method.clusters[-1], seed, proposals).to(inputs.device))


def embed_sample(network: Callable[[Tensor], Tensor], inputs: TaskInputs, sample: Tensor) -> Tensor:
    """Return the network's outputs for the task's inputs at the positions in `sample`."""
    return torch.cat([network(chunk) for chunk in inputs.iter_chunks_at(sample)])


@torch.no_grad()
def measure_feature_width(method: Method) -> int:
    features = method.eval().embed(torch.zeros(2, *method.setup.shape.dimensions))
    method.train()
    if features.shape[:-1] != (2,):
        raise BadInput(f"{method.settings.name} embeds 2 images in the shape {tuple(features.shape)}, not (2, width)")
    return features.shape[1]
