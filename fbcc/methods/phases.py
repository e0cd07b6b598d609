"""A step is one or more phases. Each has a module and an optimiser, and the loop hands it back as a learner."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from fbcc.methods.settings import TrainedSettings
from fbcc.networks.sizes import count

MOMENTUM, LARS_TRUST = 0.9, 0.02


class Phase(NamedTuple):
    """One update of a step. `module` holds exactly the trainable parameters that `optimiser` moves."""

    module: nn.Module
    optimiser: torch.optim.Optimizer
    learning_rate: Callable[[float], float] | None = None
    """By `Batch.progress`, if it changes within a task."""


class Learner(Protocol):
    """A phase as the loop hands it back, with distribution and precision taken care of."""

    def __call__(self, *inputs: Tensor | None) -> Any:
        """The phase's module on this worker's rows. Outputs are float32."""

    def minimise(self, **terms: tuple[float, Tensor]) -> None:
        """Take one optimiser step on the sum of the (weight, loss) terms, and record each loss by name."""


class _Pass(nn.Module):
    """Runs a method's `forward` but holds only its networks, so that workers do not send each other its memories."""

    def __init__(self, method: nn.Module):
        super().__init__()
        self.run = method.forward
        self.networks = nn.ModuleList(child for child in method.children() if count(child))
        self.own = nn.ParameterList(method.parameters(recurse=False))

    def forward(self, *inputs: Tensor) -> Any:
        return self.run(*inputs)


def one_phase(method: nn.Module, settings: TrainedSettings) -> Phase:
    module = _Pass(method)
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    return Phase(module, _optimiser(settings, trained), settings.learning_rate_at)


def adam(*groups: tuple[Iterable[nn.Module], float]) -> torch.optim.Adam:
    """Adam over (modules, learning rate) groups."""
    return torch.optim.Adam(
        [{"params": [p for module in modules for p in module.parameters()], "lr": lr} for modules, lr in groups],
        fused=True,
    )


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
