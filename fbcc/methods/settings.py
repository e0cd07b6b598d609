"""What the `method.*` settings of several methods have in common."""

import math
from typing import ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat

from fbcc.basics.errors import BadInput
from fbcc.config.plugins import Kind
from fbcc.config.schema import Section
from fbcc.networks.teachers import TeacherSettings

Optimiser = Literal["sgd", "plain_sgd", "lars", "adam"]

Schedule = Literal["constant", "cosine", "steps"]

WARM_UP_START = 0.01
"""The share of the peak learning rate at which a warm-up begins."""
DEFAULT_MAX_CLASSES = 100


class MethodSettings(Section):
    """A method's `method.*` settings, and what has to be known about it before it is built."""

    name: str

    offline: ClassVar[bool] = False
    """Whether the method gets every task's images at once."""
    supervised: ClassVar[bool] = False
    """Whether the method gets labels."""
    has_fixed_step: ClassVar[bool] = False
    """Whether every step runs the same operations and reads nothing back, so that it can be compiled or captured."""
    takes_steps: ClassVar[bool] = False
    """Whether the method trains by gradient descent, so that a task is long enough to need checkpoints and workers."""
    takes_rows: ClassVar[bool] = False
    """Whether the method can learn from a frozen backbone's features, or from embeddings."""
    single_worker_reason: ClassVar[str | None] = None
    """The reason to show a user, if the method cannot train on several workers."""
    default_assigner: ClassVar[str] = "centres"
    """The assigner of a method that has no setting to choose one."""
    inherited: ClassVar[dict[str, frozenset[str]]] = {}
    """The methods that a plug-in extends, furthest first, each with the settings whose presets the plug-in takes."""

    @property
    def assigners(self) -> list[str]:
        """The assigner that the model predicts with, and then any that are only scored beside it."""
        return [self.default_assigner]

    def has_backbone(self, teacher: TeacherSettings) -> bool:
        """Return whether the teacher stands frozen in front of the method, which then takes its features as rows."""
        return self.takes_rows and teacher.is_frozen

    def count_images_by_use(self) -> dict[str, int]:
        """Return the most kept images that serve each purpose, where a report should tell those apart."""
        return {}

    def list_needed_plugins(self) -> list[tuple[Kind, str]]:
        """Return the plug-ins that these settings name, besides the method itself."""
        return []

    def check(self, teacher: TeacherSettings) -> None:
        """Raise ValueError if the method cannot work with this teacher."""

    def with_defaults_for(self, teacher: TeacherSettings) -> Self:
        """Return these settings, with any defaults that depend on the teacher."""
        return self

    def with_class_count(self, classes: int) -> Self:
        """Return these settings, completed once the number of classes in all tasks is known."""
        return self


class TrainedSettings(MethodSettings):
    """The settings of a method that trains one network by gradient descent."""

    takes_steps = True

    optimiser: Optimiser = "sgd"
    """`sgd` and `lars` have momentum 0.9, and `plain_sgd` none. It and its schedule start afresh in each task."""
    learning_rate: PositiveFloat = 0.03
    """The learning rate at its peak."""
    weight_decay: NonNegativeFloat = 0.0
    """`lars` exempts biases and norm layers."""
    schedule: Schedule = "constant"
    """`cosine` falls to 0 over a task. `steps` falls to a fifth after 70% of it, and again after 90%."""
    warm_up: float = Field(0.0, ge=0, lt=1)
    """Share of a task over which the learning rate first rises."""

    def check(self, teacher: TeacherSettings) -> None:
        if teacher.is_frozen and not self.takes_rows:
            raise ValueError(f"{self.name} trains its network: set teacher.fine_tune=true, or drop teacher.pretrained")

    def learning_rate_at(self, progress: float) -> float:
        after_warm_up = (progress - self.warm_up) / (1 - self.warm_up)
        share = {
            "constant": 1.0,
            "cosine": (1 + math.cos(math.pi * after_warm_up)) / 2,
            "steps": 0.2 ** ((progress >= 0.7) + (progress >= 0.9)),
        }[self.schedule]
        if progress < self.warm_up:
            share = WARM_UP_START + (1 - WARM_UP_START) * progress / self.warm_up
        return self.learning_rate * share


class FeatureSettings(TrainedSettings):
    """The settings of a method that only learns features, without labels."""

    assignment: Literal["centres", "carried"] = "centres"
    """`centres` stay where each task left them. `carried` Gaussians follow the features as they drift."""

    @property
    def assigners(self) -> list[str]:
        return [self.assignment]


class PluginSettings(FeatureSettings):
    """The settings of a user's own method. `new_teacher` suits it to pixels or rows, so it is offered both."""

    takes_rows = True


class OnRowsSettings(TrainedSettings):
    """The settings of a method that only trains heads, on a frozen backbone's features or on embeddings."""

    takes_rows = True

    assignment: Literal["heads", "gaussians"] = "heads"
    """`heads` is the published rule. `gaussians` fits those of `frozen` to the clusters that the heads find."""

    @property
    def assigners(self) -> list[str]:
        return [self.assignment]


class SupervisedSettings(TrainedSettings):
    supervised = True

    optimiser: Optimiser = "plain_sgd"


class FixedClassesSettings(SupervisedSettings):
    """The settings of a method whose outputs are all made before its first task."""

    max_classes: int | None = Field(None, ge=2, le=10_000)
    """The most classes that the model can ever learn. Default: the data's, or 100 in `fbcc learn`."""

    @property
    def capacity(self) -> int:
        return self.max_classes or DEFAULT_MAX_CLASSES

    def with_class_count(self, classes: int) -> Self:
        return self.model_copy(update={"max_classes": self.max_classes or max(2, classes)})

    def check_capacity(self, classes: int) -> None:
        if classes > self.capacity:
            raise BadInput(
                f"{classes} classes do not fit: this {self.name} model has room for {self.capacity}. "
                "Raise method.max_classes when starting a model"
            )
