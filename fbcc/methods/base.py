"""The interface between a method and the one training loop."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import torch
from torch import Tensor, nn

from fbcc import seeds
from fbcc.data.batches import Batch, Replayed, TaskImages
from fbcc.data.files import Shape
from fbcc.networks.encoder import Encoder
from fbcc.networks.pretrained import PretrainedEncoder
from fbcc.networks.teachers import TeacherSettings, build_teacher
from fbcc.settings import Section

MOST_REMEMBERED_VALUES = 2**27


class MethodSettings(Section):
    """A method's `method.*` settings, and what has to be known about it before it is built."""

    name: str

    offline: ClassVar[bool] = False
    """It gets every task's images at once."""
    supervised: ClassVar[bool] = False
    """It gets labels. No other method does."""
    fixed_step: ClassVar[bool] = False
    """Every step runs the same operations and reads nothing back, so it can be compiled or captured."""
    why_one_worker: ClassVar[str | None] = None

    def check(self, teacher: TeacherSettings) -> None:
        """Raise ValueError if the method cannot work with this teacher."""

    def planned_for(self, classes: int) -> Self:
        """These settings once the number of classes in all tasks is known."""
        return self


class Phase(NamedTuple):
    """One update of a step. `module` holds exactly the trainable parameters that `optimiser` moves."""

    module: nn.Module
    optimiser: torch.optim.Optimizer
    learning_rate: Callable[[float], float] | None = None
    """By `Method.progress`, if it changes within a task."""


class Learner(Protocol):
    """A phase as the loop hands it back, with distribution and precision taken care of."""

    def __call__(self, *inputs: Tensor) -> Any:
        """The phase's module on this worker's rows. Outputs are float32."""

    def minimise(self, **terms: tuple[float, Tensor]) -> None:
        """Take one optimiser step on the sum of the (weight, loss) terms, and record each loss by name."""


class Method(nn.Module, ABC):
    """For each task the loop calls `start_task`, `phases`, `step` on every batch, and `finish_task`.

    Only `start_task` adds, drops or resizes tensors. Replaying it therefore gives the shapes that a checkpoint
    fills, and one worker's `finish_task` can be copied to the others.
    """

    def __init__(self, teacher: TeacherSettings, shape: Shape, seed: int):
        super().__init__()
        self.teacher_settings, self.shape, self.seed = teacher, shape, seed
        self.clusters: list[int] = []
        self.classes: list[str] = []  # Each cluster's name, if the method is supervised.
        self.sees_images_again = False  # True in a scored run, where what cannot change is worth remembering.
        self.epoch, self.epochs = 1, 1  # In this task.
        self.progress = 0.0  # The share of this task's steps that have been taken.
        self._remembered: dict[bytes, Tensor] = {}

    @property
    def task(self) -> int:
        """The newest task's number, from 1."""
        return len(self.clusters)

    @property
    def device(self) -> torch.device:
        return next(iter(self.state_dict().values())).device

    def columns(self, task: int) -> slice:
        """Where a task's clusters are among all clusters. Later tasks never move them."""
        return slice(sum(self.clusters[: task - 1]), sum(self.clusters[:task]))

    def seeded(self, purpose: str) -> AbstractContextManager[None]:
        return seeds.seeded(self.seed, self.task, purpose)

    def new_teacher(self) -> Encoder:
        with self.seeded("teacher"):
            return build_teacher(self.teacher_settings, *self.shape)

    def remembering(self, frozen: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        """`frozen(images)`, computed once if the images will be seen again. For one function in a method."""
        if not self.sees_images_again:
            return frozen(images)
        key = hashlib.sha256(images.cpu().contiguous().numpy().data).digest()
        if (features := self._remembered.get(key)) is None:
            features = frozen(images)
            if (len(self._remembered) + 1) * features.numel() < MOST_REMEMBERED_VALUES:
                self._remembered[key] = features
        return features

    def fetch_pretrained_weights(self) -> None:
        """For a new model only: a stored one holds its own."""
        for module in self.modules():
            if isinstance(module, PretrainedEncoder):
                module.fetch_weights()

    def start_task(self, clusters: int) -> None:
        self.clusters.append(clusters)

    def phases(self) -> dict[str, Phase]:
        """What the current task trains, with fresh optimisers. With none, the loop takes no step."""
        return {}

    def step(self, batch: Batch, learners: Mapping[str, Learner]) -> None:
        raise NotImplementedError

    def replayed(self) -> Replayed:
        return Replayed()

    def changing_weights(self) -> dict[str, float]:
        """Loss weights that are not settings, to record beside each epoch's losses."""
        return {}

    def finish_epoch(self) -> None:
        """Runs on every worker."""

    @abstractmethod
    def finish_task(self, images: TaskImages) -> None:
        """Keep what outlives the task. Runs on one worker, in eval mode, without gradients."""

    @abstractmethod
    def embed(self, images: Tensor) -> Tensor: ...

    @abstractmethod
    def predict(self, images: Tensor) -> Tensor:
        """(B, all clusters) log-scores. The largest is the cluster when the task is unknown."""

    def assess(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        """`predict`, and if the method can tell, each image's distance to each cluster in units of its radius."""
        return self.predict(images), None

    def other_predictions(self, images: Tensor) -> dict[str, Tensor]:
        """Further ways to `predict`, scored beside it under their names."""
        return {}

    def newest_task_predictions(self, images: Tensor) -> dict[str, Tensor]:
        """(B, the newest task's clusters) scores by each network, to compare them right after the task."""
        return {}

    @abstractmethod
    def parameter_counts(self) -> dict[str, int]:
        """The number of values kept, by part."""

    def kept_images(self) -> int:
        return 0

    def stored(self) -> dict[str, int]:
        """`bytes` covers everything that the method holds, its images included."""
        return {"images": self.kept_images(), "bytes": sum(tensor.nbytes for tensor in self.state_dict().values())}


class Frozen(nn.Sequential):
    """Modules that never change again: no gradients, and no updates to batch statistics."""

    def __init__(self, *modules: nn.Module):
        super().__init__(*modules)
        self.zero_grad()
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)


def adam(*groups: tuple[Iterable[nn.Module], float]) -> torch.optim.Adam:
    """Adam over (modules, learning rate) groups."""
    return torch.optim.Adam(
        [{"params": [p for module in modules for p in module.parameters()], "lr": lr} for modules, lr in groups],
        fused=True,
    )


def count(*modules: nn.Module) -> int:
    return sum(parameter.numel() for module in modules for parameter in module.parameters())
