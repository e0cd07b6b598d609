"""What the methods that learn from labels share. Their clusters are classes, numbered in the order of the tasks."""

from copy import deepcopy
from typing import Self, TypeVar

from pydantic import Field
from torch import Tensor, nn

from fbcc.data.batches import TaskImages
from fbcc.data.files import Shape
from fbcc.errors import BadInput
from fbcc.methods.base import Method, count
from fbcc.methods.parts.optimisation import Optimiser, TrainedSettings
from fbcc.networks.teachers import TeacherSettings

UNKNOWN_CLASSES = 100
M = TypeVar("M", bound=nn.Module)


class SupervisedSettings(TrainedSettings):
    supervised = True

    optimiser: Optimiser = "plain_sgd"


class FixedClassesSettings(SupervisedSettings):
    """For a method whose outputs are all made before its first task."""

    max_classes: int | None = Field(None, ge=2, le=10_000)
    """The most classes that the model can ever learn. Default: the data's, or 100 in `fbcc learn`."""

    @property
    def capacity(self) -> int:
        return self.max_classes or UNKNOWN_CLASSES

    def planned_for(self, classes: int) -> Self:
        return self.model_copy(update={"max_classes": self.max_classes or max(2, classes)})

    def require_room(self, classes: int) -> None:
        if classes > self.capacity:
            raise BadInput(
                f"{classes} classes do not fit: this {self.name} model has room for {self.capacity}. "
                "Raise method.max_classes when starting a model"
            )


class Supervised(Method):
    head: nn.Module
    """From the encoder's features to logits."""

    def __init__(self, teacher: TeacherSettings, shape: Shape, seed: int):
        super().__init__(teacher, shape, seed)
        self.encoder = self.new_teacher()

    @property
    def old_classes(self) -> int:
        return sum(self.clusters[:-1])

    def finish_task(self, images: TaskImages) -> None:
        """Nothing, for a method that needs no task boundaries."""

    def embed(self, images: Tensor) -> Tensor:
        return self.encoder(images)

    def predict(self, images: Tensor) -> Tensor:
        return self.head(self.encoder(images))[:, : sum(self.clusters)]

    def parameter_counts(self) -> dict[str, int]:
        copies = sum(parameter.numel() for parameter in self.parameters() if not parameter.requires_grad)
        counts = {"teacher": count(self.encoder), "students": 0, "heads": count(self.head), "copies": copies}
        return counts | {"projectors": count(self) - sum(counts.values())}


class Classifier(Supervised):
    """An encoder and one linear layer, which covers every class from the start."""

    def __init__(self, settings: FixedClassesSettings, teacher: TeacherSettings, shape: Shape, seed: int):
        super().__init__(teacher, shape, seed)
        self.settings = settings
        with self.seeded("head"):
            self.head = nn.Linear(self.encoder.width, settings.capacity)

    def start_task(self, clusters: int) -> None:
        self.settings.require_room(sum(self.clusters) + clusters)
        super().start_task(clusters)

    def logits(self, *passes: Tensor) -> list[Tensor]:
        """For each (views, B, C, S, S) apart, so that each has batch statistics of its own."""
        return [self.head(self.encoder(views)) for views in passes]


def still_normalising(network: M) -> M:
    """A copy without gradients that, unlike a `Frozen` one, normalises by each training batch."""
    copy = deepcopy(network)
    copy.zero_grad()
    return copy.requires_grad_(False)
