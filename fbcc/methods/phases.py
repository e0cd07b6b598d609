"""A step is one or more phases. Each has a module and an optimiser, and the loop hands it back as a learner."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from fbcc.methods.settings import TrainedSettings
from fbcc.networks.sizes import count_parameters

MOMENTUM = 0.9
LARS_TRUST = 0.02

LossTerms = dict[str, tuple[float, Tensor]]
"""The weight and the value of each loss, by name."""


class Phase(NamedTuple):
    """One update of a step. `module` holds exactly the trainable parameters that `optimiser` moves."""

    module: nn.Module
    optimiser: torch.optim.Optimizer
    schedule: Callable[[float], float] | None = None
    """The learning rate as a function of `Batch.progress`, if it changes within a task."""


class Learner(Protocol):
    """A phase as the loop hands it back, with distribution and precision taken care of."""

    def __call__(self, *inputs: Tensor | None) -> Any:
        """Run the phase's module on this worker's share of a batch. Outputs are float32."""

    def minimise(self, **terms: tuple[float, Tensor]) -> None:
        """Take one optimiser step on the sum of the (weight, loss) terms, and record each loss by name."""


Learners = Mapping[str, Learner]


class _MethodPass(nn.Module):
    """A method's `forward` with only its networks, so that workers do not send each other its memories."""

    def __init__(self, method: nn.Module):
        super().__init__()
        self.run = method.forward
        self.networks = nn.ModuleList(child for child in method.children() if count_parameters(child))
        self.direct_parameters = nn.ParameterList(method.parameters(recurse=False))

    def forward(self, *inputs: Tensor) -> Any:
        return self.run(*inputs)


def build_phase(method: nn.Module, settings: TrainedSettings) -> Phase:
    """Build the single phase of a method that trains all its networks together."""
    module = _MethodPass(method)
    trainable = [parameter for parameter in module.parameters() if parameter.requires_grad]
    return Phase(module, _build_optimiser(settings, trainable), settings.learning_rate_at)


def build_adam(*groups: tuple[Iterable[nn.Module], float]) -> torch.optim.Adam:
    """Build Adam over (modules, learning rate) groups."""
    return torch.optim.Adam(
        [{"params": [p for module in modules for p in module.parameters()], "lr": lr} for modules, lr in groups],
        fused=True,
    )


def _build_optimiser(settings: TrainedSettings, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
    rate, decay = settings.learning_rate, settings.weight_decay
    if settings.optimiser == "adam":
        return torch.optim.Adam(parameters, rate, weight_decay=decay, fused=True)
    if settings.optimiser != "lars":
        return torch.optim.SGD(parameters, rate, MOMENTUM if settings.optimiser == "sgd" else 0, weight_decay=decay)
    from timm.optim import Lars

    matrices = [parameter for parameter in parameters if parameter.ndim > 1]
    vectors = [parameter for parameter in parameters if parameter.ndim <= 1]
    groups = [{"params": matrices, "weight_decay": decay, "always_adapt": True}, {"params": vectors}]
    return Lars(groups, rate, MOMENTUM, trust_coeff=LARS_TRUST, trust_clip=True)
