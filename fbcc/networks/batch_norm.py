"""Batch statistics over every worker's images, for GPUs."""

from torch import nn


def synchronise(model: nn.Module) -> None:
    """Make the model's batch norms synchronised ones, in place. It is harmless to repeat after a task adds layers.

    torch's converter would drop the activation that timm keeps inside a norm layer, and timm's would on its second
    call. So timm's is given one plain layer at a time. Anyone else's subclass may do more too, and is left as it is.
    """
    from timm.layers import BatchNormAct2d, convert_sync_batchnorm

    for parent in list(model.modules()):
        for name, layer in parent.named_children():
            if type(layer) in (nn.BatchNorm1d, nn.BatchNorm2d, BatchNormAct2d):
                parent.add_module(name, convert_sync_batchnorm(layer))
