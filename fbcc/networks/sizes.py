"""How much a module holds."""

from torch import nn


def count_parameters(*modules: nn.Module) -> int:
    return sum(parameter.numel() for module in modules for parameter in module.parameters())


def count_stored_bytes(module: nn.Module) -> int:
    return sum(tensor.nbytes for tensor in module.state_dict().values())


def count_stored_values(module: nn.Module) -> int:
    return sum(tensor.numel() for tensor in module.state_dict().values())
