"""The interface between an assigner and a model. Shapes: B inputs, N sampled inputs, P parts over all tasks."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from fbcc.assigners.memory.cells import Cells
from fbcc.basics import seeds
from fbcc.basics.errors import BadInput
from fbcc.clustering.count import likeliest_count
from fbcc.clustering.joining import Rule
from fbcc.clustering.neighbours import thumbnails
from fbcc.clustering.partition import MOST_IMAGES, best_partition
from fbcc.data.batches import TaskInputs
from fbcc.methods.base import Method

NO_MEMORY = "only a model with a frozen teacher or of embeddings, in which no network trains, remembers enough for that"
Homes = Mapping[int, int | None]
"""For any parts, old or new: a known cluster's column, a column past those for a new cluster, or None for none."""


class Part(NamedTuple):
    """One thing that an assigner scores inputs against. Parts are numbered from 0 in the order in which they came."""

    task: int
    """The task that fitted it. For a correction, that of the part which it leans towards."""
    is_correction: bool = False
    images: int | None = None
    """How many of its task's images chose it, if that was recorded."""


class KnownCluster(Protocol):
    @property
    def parts(self) -> tuple[int, ...]: ...

    @property
    def is_shaped(self) -> bool:
        """A user named, merged, split or corrected it."""

    @property
    def counted(self) -> bool:
        """It is one of a number that a user gave."""


class Regrouping(NamedTuple):
    """Where all that an assigner remembers is to go."""

    cells: Cells
    homes: Homes
    moves: Sequence[tuple[int, int | None, int]] = ()
    """From one column to another or to none, so many images that were learned earlier."""
    old: Cells | None = None
    """The cells as they were."""
    arrived: Cells | None = None
    """A task's pictures, one cell each."""
    is_counted: bool = False


class Grouping(NamedTuple):
    """Which of a task's inputs belong together. It is found once, and every assigner of the model is fitted to it."""

    rows: Tensor
    """(N,) the sample of the task on which it was found."""
    labels: Tensor
    """(N,) each one's part, counted from the task's first. Empty where the parts are the method's own outputs."""
    homes: Homes | None = None
    """If they are known before the fit."""
    regrouping: Regrouping | None = None
    """From an assigner with a memory. Its `labels` are the parts' own numbers."""


class Scores(NamedTuple):
    log_scores: Tensor
    """(B, P). The largest is the input's part when its task is unknown."""
    remoteness: Tensor | None = None
    """(B, P) distances in units of each part's radius, if the assigner can tell."""


class Assigner(nn.Module):
    """Owns a model's parts, fits them when a task ends, and scores inputs against them.

    It is handed the method in each call and never holds it, so their tensors are stored apart. Each of its hooks runs
    right after the method's.
    """

    finds_its_own_count: ClassVar[bool] = False
    """It needs no count to group a task, so a method that takes no step needs none either."""
    learns_corrections: ClassVar[bool] = False

    def __init__(self, method: Any):
        super().__init__()
        self.parts: list[Part] = []

    def parts_of(self, task: int) -> list[int]:
        """The numbers of the parts that a task fitted."""
        return [number for number, part in enumerate(self.parts) if part.task == task and not part.is_correction]

    def clusters_to_train(self, method: Method, inputs: TaskInputs, rule: Rule) -> int:
        """How many clusters the method is to learn on a task that came without a count."""
        # A teacher that has yet to learn these images describes them poorly, unless it is pretrained.
        describe = method.embed if method.setup.teacher.pretrained or inputs.are_rows else thumbnails
        points = outputs_at(describe, inputs, inputs.sample(MOST_IMAGES))
        return max(likeliest_count(points, method.setup.seed), rule.new or 1)

    def start_task(self, method: Any) -> None:
        """Make room for one part for each of the task's clusters."""
        self.parts += [Part(method.task)] * method.clusters[-1]

    def group(self, method: Any, inputs: TaskInputs, known: Sequence[KnownCluster], rule: Rule | None) -> Grouping:
        """Split the task's inputs. With a `rule`, some of its kinds may be `known` ones."""
        return Grouping(inputs.sample(MOST_IMAGES), torch.zeros(0, dtype=torch.long))

    def fit(self, method: Any, inputs: TaskInputs, grouping: Grouping) -> None:
        """Fit the task's parts. `inputs.replayed` holds the images that the method had kept before this task."""

    def count_images(self, method: Any, inputs: TaskInputs, grouping: Grouping) -> dict[int, int]:
        """Record how many of the task's inputs choose each of its parts, and return that."""
        own = self.parts_of(method.task)
        choices = torch.cat([self(method, chunk).log_scores[:, own].argmax(dim=1) for chunk in inputs.plain()])
        for number, images in zip(own, choices.bincount(minlength=len(own)).tolist(), strict=True):
            self.parts[number] = Part(method.task, images=images)
        return {number: self.parts[number].images or 0 for number in own}

    def temperature(
        self, method: Any, inputs: TaskInputs, grouping: Grouping, columns: Mapping[int, int]
    ) -> float | None:
        """The divisor of the scores that makes confidence true, if the assigner can tell. `columns` are by part."""
        return None

    def end_task(self) -> None:
        """Drop whatever only a task in progress needs. It runs on every worker, and on a model that is loaded."""

    def forward(self, method: Any, inputs: Tensor) -> Scores:
        raise NotImplementedError

    def as_if_unseen(self, method: Any, inputs: Tensor) -> Scores:
        """Scores for inputs of the newest task. The plain ones, unless the assigner can leave each out of its fit."""
        return self(method, inputs)

    def remoteness_for_joining(self, scores: Scores) -> Tensor | None:
        """By which a new part is judged to be of a known kind."""
        return scores.remoteness

    def explains(self, inputs: Tensor, part: int) -> bool:
        """Whether these inputs, taken together, could be ordinary ones of that part."""
        return False

    def add_correction(self, method: Method, inputs: Tensor, towards: int, *, closely: bool) -> int:
        """Add a part for a few inputs, and return its number. It leans `towards` that part, or follows `closely`."""
        self.fit_correction(method, inputs, towards, closely=closely)
        self.parts.append(Part(self.parts[towards].task, is_correction=True, images=0))
        return len(self.parts) - 1

    def fit_correction(self, method: Method, inputs: Tensor, towards: int, *, closely: bool) -> None:
        raise NotImplementedError

    def regrouping(self, known: Sequence[KnownCluster], rule: Rule, count: int | None, seed: int) -> Regrouping:
        """All that was learned, grouped afresh."""
        raise BadInput(NO_MEMORY)

    def splitting(self, known: Sequence[KnownCluster], column: int, count: int, seed: int) -> Regrouping:
        raise BadInput(NO_MEMORY)

    def most_pieces(self, cluster: KnownCluster) -> int | None:
        """Into which it can be split. None without a memory."""
        return None

    def adopt(self, regrouping: Regrouping, task: int) -> None:
        raise NotImplementedError

    def erase(self, parts: Sequence[int]) -> None:
        """Wipe what these parts say of their images. No cluster holds them, so no prediction changes."""

    def parameter_counts(self) -> dict[str, int]:
        """Added to the method's."""
        return {}


def best_grouping(method: Method, inputs: TaskInputs, rows: Tensor) -> Grouping:
    """Of the method's own split and those found on its features, the one that best keeps neighbours together."""
    described = [method.describe(chunk) for chunk in inputs.at(rows)]
    spaces = [torch.cat(pieces) for pieces in zip(*(chunk.spaces for chunk in described), strict=True)]
    splits = [torch.cat(pieces) for pieces in zip(*(chunk.splits for chunk in described), strict=True)]
    seed = seeds.derive(method.setup.seed, method.task)
    return Grouping(rows, best_partition(spaces, method.clusters[-1], seed, splits).to(inputs.device))


def outputs_at(network: Callable[[Tensor], Tensor], inputs: TaskInputs, rows: Tensor) -> Tensor:
    return torch.cat([network(chunk) for chunk in inputs.at(rows)])


@torch.no_grad()
def feature_width(method: Method) -> int:
    features = method.eval().embed(torch.zeros(2, *method.setup.shape.dimensions))
    method.train()
    if features.shape[:-1] != (2,):
        raise BadInput(f"{method.settings.name} embeds 2 images in the shape {tuple(features.shape)}, not (2, width)")
    return features.shape[1]
