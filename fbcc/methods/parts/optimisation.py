"""What the rivals that train by gradient descent share: one phase, its optimiser, and a schedule within each task."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from fbcc.methods.base import MethodSettings, Phase
from fbcc.networks.teachers import TeacherSettings

Optimiser = Literal["sgd", "plain_sgd", "lars", "adam"]
Schedule = Literal["constant", "cosine", "steps"]
MOMENTUM, LARS_TRUST = 0.9, 0.02
WARM_UP_START = 0.01  # of the learning rate


class TrainedSettings(MethodSettings):
    optimiser: Optimiser = "sgd"
    """`sgd` and `lars` have momentum 0.9, and `plain_sgd` none. It and its schedule start afresh in each task."""
    learning_rate: PositiveFloat = 0.03
    """At its peak."""
    weight_decay: NonNegativeFloat = 0.0
    """`lars` exempts biases and norm layers."""
    schedule: Schedule = "constant"
    """`cosine` falls to 0 over a task. `steps` falls to a fifth after 70% of it, and again after 90%."""
    warm_up: float = Field(0.0, ge=0, lt=1)
    """Share of a task over which the learning rate first rises."""

    def check(self, teacher: TeacherSettings) -> None:
        if teacher.frozen:
            raise ValueError(f"{self.name} trains its network: set teacher.fine_tune=true, or drop teacher.pretrained")

    def learning_rate_at(self, progress: float) -> float:
        if progress < self.warm_up:
            return self.learning_rate * (WARM_UP_START + (1 - WARM_UP_START) * progress / self.warm_up)
        if self.schedule == "steps":
            return self.learning_rate * 0.2 ** ((progress >= 0.7) + (progress >= 0.9))
        falling = (progress - self.warm_up) / (1 - self.warm_up) if self.schedule == "cosine" else 0
        return self.learning_rate * (1 + math.cos(math.pi * falling)) / 2


class _Pass(nn.Module):
    def __init__(self, outputs: Callable[..., Sequence[Tensor]], modules: Sequence[nn.Module]):
        super().__init__()
        self.outputs, self.parts = outputs, nn.ModuleList(modules)

    def forward(self, *inputs: Tensor) -> Sequence[Tensor]:
        return self.outputs(*inputs)


def one_phase(
    settings: TrainedSettings, outputs: Callable[..., Sequence[Tensor]], *modules: nn.Module | None
) -> dict[str, Phase]:
    """The phase `network`, which runs `outputs`. List every module that it uses, so that workers keep them in step."""
    module = _Pass(outputs, [module for module in modules if module is not None])
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    return {"network": Phase(module, _optimiser(settings, trained), settings.learning_rate_at)}


def _optimiser(settings: TrainedSettings, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
    rate, decay = settings.learning_rate, settings.weight_decay
    if settings.optimiser == "adam":
        return torch.optim.Adam(parameters, rate, weight_decay=decay, fused=True)
    if settings.optimiser != "lars":
        return torch.optim.SGD(parameters, rate, MOMENTUM if settings.optimiser == "sgd" else 0, weight_decay=decay)
    from timm.optim import Lars

    groups = [
        {"params": [each for each in parameters if each.ndim > 1], "weight_decay": decay, "always_adapt": True},
        {"params": [each for each in parameters if each.ndim <= 1]},
    ]
    return Lars(groups, rate, MOMENTUM, trust_coeff=LARS_TRUST, trust_clip=True)


@torch.no_grad()
def follow(average: nn.Module, network: nn.Module, momentum: float) -> None:
    """Move a frozen copy towards `network`, batch statistics included (Cai et al., arXiv 2101.08482).

    The copy then never normalises by its batch, so no shuffling between workers is needed to hide a positive pair.
    """
    for ours, theirs in zip(average.state_dict().values(), network.state_dict().values(), strict=True):
        if ours.is_floating_point():
            ours.lerp_(theirs, 1 - momentum)
