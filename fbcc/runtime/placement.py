"""What a run asks of the machine or cluster, and whether that can be given. Needs no running Ray."""

import os
from typing import NamedTuple

import torch

from fbcc.config import ScaleSettings
from fbcc.errors import BadInput


class Capacity(NamedTuple):
    cpus: float
    gpus: float


class Placement(NamedTuple):
    """Workers, and the cores and GPUs of each. No workers means the calling process."""

    workers: int
    cpus: int
    gpus: float

    @property
    def device(self) -> torch.device:
        return torch.device("cuda" if self.gpus else "cpu")

    def how_many_fit(self, capacity: Capacity) -> int:
        shares = [capacity.cpus / self.cpus] + ([capacity.gpus / self.gpus] if self.gpus else [])
        return int(min(shares) + 1e-9) // max(self.workers, 1)


def given_cluster() -> str | None:
    """The address of the cluster to join. `ray job submit` sets it for its jobs."""
    address = os.environ.get("RAY_ADDRESS")
    return address if address and address != "local" else None


def this_machine() -> Capacity:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return Capacity(cores, torch.cuda.device_count())


def place(scale: ScaleSettings, capacity: Capacity, alone: bool, where: str = "this machine") -> Placement:
    """Resolve `scale`'s defaults, and refuse what can never fit. A run that is `alone` takes every core."""
    workers = max(scale.workers, 1)
    gpus = float(capacity.gpus > 0 if scale.gpu == "auto" else scale.gpu)
    cpus = scale.cpus or (max(1, int(capacity.cpus) // workers) if alone else 1)
    if workers * gpus > capacity.gpus:
        raise BadInput(
            f"scale.workers={scale.workers} with scale.gpu={scale.gpu} needs {workers * gpus:g} GPU(s), "
            f"but {where} has {capacity.gpus:g}"
        )
    if workers * cpus > capacity.cpus:
        raise BadInput(f"scale.workers={scale.workers} needs {workers * cpus} cores, but {where} has {capacity.cpus:g}")
    return Placement(scale.workers, cpus, gpus)
