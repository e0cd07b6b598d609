"""The settings that decide what is learned from a stream, wherever it runs."""

from typing import Annotated, Any, Literal, Self

import torch
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
)

from fbcc.config.keys import Flat
from fbcc.config.schema import OneOf, Section
from fbcc.data.augment import AugmentSettings
from fbcc.data.images.shape import Shape
from fbcc.data.inputs import InputShape
from fbcc.data.stream import Stream
from fbcc.methods.fbcc_settings import FBCCSettings
from fbcc.methods.identity import FrozenSettings
from fbcc.methods.registry import BUILT_IN_METHODS, get_settings_classes
from fbcc.methods.settings import MethodSettings
from fbcc.networks.backbone import Backbone
from fbcc.networks.precision import has_fast_bfloat16
from fbcc.networks.teachers import TeacherSettings


class TrainSettings(Section):
    epochs: PositiveInt = 400
    """Epochs in each task."""
    first_epochs: PositiveInt | None = None
    """Epochs in task 1, if they differ."""
    batch_size: int = Field(256, ge=2)
    """Images in a step, over all workers together."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The number type that networks train in. `auto` is bfloat16 where that is faster. Losses stay float32."""
    compile: bool = False
    """Fuse FBCC's step with `torch.compile`, which takes minutes for each task. Meant for GPUs: CPUs got slower."""
    cuda_graph: bool = False
    """On a GPU, replay FBCC's step as one CUDA graph. For one worker. It has not yet been run on a GPU."""
    checkpoint_seconds: NonNegativeFloat = 120.0
    """Time between checkpoints within a task. One is also taken at every task's end."""

    def epochs_in(self, task: int) -> int:
        return self.first_epochs if task == 1 and self.first_epochs else self.epochs

    def uses_bfloat16(self, device: torch.device) -> bool:
        return has_fast_bfloat16(device) if self.precision == "auto" else self.precision == "bfloat16"

    def prefix_settings(self, task: int) -> Flat:
        return super().prefix_settings(task) | {"first_epochs": self.epochs_in(1), "epochs": self.epochs_in(task)}


class ScoringSettings(Section):
    spectral: bool = True
    """Score the `spectral` protocol too, which clusters every task's features afresh after each task."""
    beside: bool = True
    """Also score the ways to assign an image that the model does not use, such as `heads/global`."""


class ClusteringSettings(Section):
    """The settings for tasks whose kinds may be known ones."""

    fineness: PositiveFloat = 1.0
    """Higher gives more and narrower clusters, and lower gives fewer and broader ones. Try 0.7 to 1.5."""
    smallest: PositiveInt = 3
    """A new kind with fewer images than this is too rare to get a cluster."""


def _choose_default_method(settings: dict[str, Any]) -> MethodSettings:
    """Return the method for settings that say nothing about the method."""
    teacher = settings.get("teacher")  # Absent if it was refused.
    return FrozenSettings() if teacher and teacher.is_frozen else FBCCSettings()


class ModelSettings(Section):
    seed: NonNegativeInt = 0
    """Seeds weights, batches and views."""
    teacher: TeacherSettings = TeacherSettings()
    method: Annotated[SerializeAsAny[MethodSettings], OneOf(get_settings_classes)] = Field(
        default_factory=_choose_default_method, validate_default=True
    )
    augment: AugmentSettings = AugmentSettings()
    train: TrainSettings = TrainSettings()
    clustering: ClusteringSettings = ClusteringSettings()
    scoring: ScoringSettings = ScoringSettings()

    @field_validator("method")
    @classmethod
    def _adapt_method_to_teacher(cls, method: MethodSettings, info: ValidationInfo) -> MethodSettings:
        if teacher := info.data.get("teacher"):
            method.check(teacher)
            return method.with_defaults_for(teacher)
        return method

    @property
    def has_backbone(self) -> bool:
        return self.method.has_backbone(self.teacher)

    def new_backbone(self, shape: InputShape) -> Backbone | None:
        """Build the backbone for a new model on images of this `shape`, if its method has one."""
        if self.has_backbone and isinstance(shape, Shape):
            return Backbone.new(self.teacher, shape.channels, shape.size, self.seed)
        return None

    def with_whole_patches(self) -> Self:
        """Return the settings for a new model. A stored one keeps the size that it learned with."""
        return self.model_copy(update={"teacher": self.teacher.with_whole_patches()})

    def plugin_names(self) -> list[str]:
        own = [("method", self.method.name)] if self.method.name not in BUILT_IN_METHODS else []
        return [f"{kind} {name}" for kind, name in [*own, *self.method.list_needed_plugins()]]

    def planned_for(self, stream: Stream) -> Self:
        classes = sum(task.clusters for task in stream.tasks)
        return self.model_copy(update={"method": self.method.with_class_count(classes)})
