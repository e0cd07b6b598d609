"""The events that the loop sends its observers. Checkpoints hold them too, so a resumed run has its whole history."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fbcc.basics.version import code_version

if TYPE_CHECKING:  # It needs torch, which `fbcc status` must not wait for.
    from fbcc.evaluation.protocols import Evaluation


@dataclass(frozen=True)
class EpochDone:
    task: int
    epoch: int
    losses: dict[str, float]
    """Each term's mean over the epoch, before its weight."""
    images: int
    seconds: float
    at: float = field(default_factory=time.time, compare=False)
    version: str = field(default_factory=code_version, compare=False)

    @property
    def position(self) -> tuple[int, float]:
        return self.task, self.epoch


@dataclass(frozen=True)
class TaskDone:
    task: int
    evaluation: "Evaluation"
    parameters: dict[str, int]
    seconds: float
    """The time spent finishing and scoring the task."""
    stored: dict[str, int] = field(default_factory=dict)
    hardware: str | None = field(default=None, compare=False)
    clusters: int | None = None
    """The number of clusters in the whole model, if that was recorded."""
    at: float = field(default_factory=time.time, compare=False)
    version: str = field(default_factory=code_version, compare=False)

    @property
    def position(self) -> tuple[int, float]:
        return self.task, math.inf


Event = EpochDone | TaskDone
Observer = Callable[[Event], None]
