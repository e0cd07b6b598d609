"""The few operations that involve every worker. Each also works in a single process."""

import math
from collections.abc import Iterable

import torch
import torch.distributed as dist
from torch import Tensor


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def worker_slice(rows: int, worker_rank: int | None = None) -> slice:
    """Return the rows of a global batch that one worker takes. Two workers' slices differ by at most one row."""
    index = rank() if worker_rank is None else worker_rank
    return slice(rows * index // world_size(), rows * (index + 1) // world_size())


def gather(local: Tensor, rows: int) -> Tensor:
    """Concatenate every worker's (views, its rows, ...) into (views, rows, ...), with gradients.

    Every worker must go on to compute the same loss from the result. Each then already holds the loss's
    gradient for its own rows, so the backward pass sends nothing. That gradient is scaled by the number of
    workers because DistributedDataParallel averages where the parts of one loss have to be summed.
    """
    if world_size() == 1:
        return local
    # all_gather aborts the process when shapes differ, so pad to the largest share.
    padded = local.new_zeros(local.shape[0], math.ceil(rows / world_size()), *local.shape[2:])
    padded[:, : local.shape[1]] = local.detach()
    received = [torch.empty_like(padded) for _ in range(world_size())]
    dist.all_gather(received, padded)
    slices = [tensor[:, : len(range(rows)[worker_slice(rows, index)])] for index, tensor in enumerate(received)]
    slices[rank()] = local.detach() + world_size() * (local - local.detach())
    return torch.cat(slices, dim=1)


def copy_from_first_worker(tensors: Iterable[Tensor]) -> None:
    if world_size() > 1:
        for tensor in tensors:
            dense = tensor.contiguous()
            dist.broadcast(dense, src=0)
            tensor.copy_(dense)
