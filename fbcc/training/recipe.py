"""The settings that decide what is learned from a stream, wherever it runs."""

from collections.abc import Sequence
from typing import Literal, Self

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from fbcc.data.augment import AugmentSettings
from fbcc.data.files import Shape
from fbcc.methods.base import Method
from fbcc.methods.fbcc import FBCC
from fbcc.methods.fbcc_settings import FBCCSettings
from fbcc.methods.frozen_teacher import FrozenTeacher
from fbcc.networks.teachers import TeacherSettings
from fbcc.settings import Flat, Section


class TrainSettings(Section):
    epochs: PositiveInt = 400
    """Epochs in each task."""
    first_epochs: PositiveInt | None = None
    """Epochs in task 1, if they differ."""
    batch_size: int = Field(256, ge=2)
    """Images in a step, over all workers together."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the networks' arithmetic in training. `auto` is bfloat16 where the hardware has it. Losses stay float32."""
    compile: bool = False
    """Fuse the step with `torch.compile`, which takes minutes for each task. Meant for GPUs: CPUs got slower."""
    cuda_graph: bool = False
    """On a GPU, replay the step as one CUDA graph. For one worker. It has not yet been run on a GPU."""
    checkpoint_seconds: NonNegativeFloat = 120.0
    """Time between checkpoints within a task. One is also taken at every task's end."""

    def epochs_in(self, task: int) -> int:
        return self.first_epochs if task == 1 and self.first_epochs else self.epochs

    def uses_bfloat16(self, device: torch.device) -> bool:
        if self.precision != "auto":
            return self.precision == "bfloat16"
        if device.type == "cuda":
            return torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.cpu._is_avx512_bf16_supported()

    def through(self, task: int) -> Flat:
        return super().through(task) | {"first_epochs": self.epochs_in(1), "epochs": self.epochs_in(task)}


class Recipe(Section):
    seed: NonNegativeInt = 0
    """Seeds weights, batches and views."""
    teacher: TeacherSettings = TeacherSettings()
    method: FBCCSettings = FBCCSettings()
    augment: AugmentSettings = AugmentSettings()
    train: TrainSettings = TrainSettings()

    @model_validator(mode="after")
    def _heads_need_training(self) -> Self:
        if self.teacher.frozen and self.method.assignment == "heads":
            raise ValueError(
                "a frozen teacher trains no heads: set teacher.fine_tune=true or method.assignment=experts"
            )
        return self

    def build(self, shape: Shape, clusters: Sequence[int] = ()) -> Method:
        """The untrained method, grown to the shapes it has after tasks with these cluster counts."""
        method: Method
        if self.teacher.frozen:
            method = FrozenTeacher(self.teacher, shape, self.seed)
        else:
            method = FBCC(self.method, self.teacher, shape, self.seed)
        for count in clusters:
            method.start_task(count)
        return method
