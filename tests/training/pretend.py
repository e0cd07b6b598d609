"""A second device, made of the CPU: it marks the tensors that are put on it, and refuses what CUDA would refuse."""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fbcc.basics import seeds

DEVICE, HOST = torch.device("cpu", 1), torch.device("cpu")
ACROSS_DEVICES = ("copy_", "_has_compatible_shallow_copy_type", "__set__")


def is_on_device(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "pretend", False)


def mark(value):
    with torch._C.DisableTorchFunction():
        for tensor in tensors_in(value):
            tensor.untyped_storage().pretend = True
    return value


def tensors_in(value):
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in tensors_in(each)]
    return [value] if isinstance(value, Tensor) else []


class Generator(torch.Generator):
    device = DEVICE


class Pretend(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        if name == "__get__":
            return self.attribute(function.__self__.__name__, function(*args), args[0])
        if name in ("to", "cpu"):
            return self.moved(args[0], function(*args, **kwargs), name, [*args[1:], kwargs.get("device")])
        if name in ACROSS_DEVICES:
            return function(*args, **kwargs)

        given = tensors_in([args, list(kwargs.values())])
        there = any(map(is_on_device, given))
        if name in ("numpy", "__array__") and there:
            raise TypeError("cannot convert a tensor on the device to numpy")
        if name in ("__getitem__", "__setitem__") and is_on_device(args[0]):
            # Indices may be on the host, and so may a value that is copied into a plain slice.
            given = tensors_in(args[2:]) if tensors_in(args[1]) else []
        elif name == "__setitem__" and not tensors_in(args[1]):
            given = []
        if there and any(tensor.ndim and not is_on_device(tensor) for tensor in given):
            raise RuntimeError(f"{name} was given tensors on two devices")
        there = there if kwargs.get("device") is None else kwargs["device"] == DEVICE
        if kwargs.get("generator") and (kwargs["generator"].device == DEVICE) != there:
            raise RuntimeError(f"{name} was given a generator of another device")
        result = function(*args, **kwargs)
        return mark(result) if there else result

    def attribute(self, name, value, tensor):
        if not is_on_device(tensor):
            return value
        return DEVICE if name == "device" else mark(value)  # Autograd makes gradients where this mode cannot see.

    def moved(self, tensor, result, name, options):
        named = [each.device if isinstance(each, Tensor) else each for each in options]
        there = any(
            each == DEVICE or (isinstance(was, Tensor) and is_on_device(was))
            for each, was in zip(named, options, strict=True)
        )
        if not there and name == "to" and not any(isinstance(each, torch.device | str) for each in named):
            there = is_on_device(tensor)
        if there != is_on_device(result):
            result = result.clone()
        return mark(result) if there else result


@contextmanager
def pretending(images_fit):
    def generator(*name, device="cpu"):
        return (Generator() if device == DEVICE else torch.Generator()).manual_seed(seeds.derive(*name))

    with (
        patch.object(seeds, "generator", generator),
        patch("fbcc.data.batches.fits_on_device", lambda *_: images_fit),
        Pretend(),
    ):
        yield DEVICE
