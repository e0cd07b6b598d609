"""How much a module holds."""

from torch import nn


def count(*modules: nn.Module) -> int:
    return sum(parameter.numel() for module in modules for parameter in module.parameters())


def bytes_kept(module: nn.Module) -> int:
    return sum(tensor.nbytes for tensor in module.state_dict().values())


def values_kept(module: nn.Module) -> int:
    return sum(tensor.numel() for tensor in module.state_dict().values())
