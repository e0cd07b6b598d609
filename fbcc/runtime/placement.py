"""What a run asks of the machine or cluster, and whether that can be given. Needs no running Ray."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import torch

from fbcc.config import ScaleSettings
from fbcc.errors import BadInput


class Nodes(NamedTuple):
    """Some machines of one size."""

    cpus: float
    gpus: float
    number: int = 1


class Placement(NamedTuple):
    """Workers, and the cores and GPUs of each. No workers means the calling process."""

    workers: int
    cpus: int
    gpus: float
    min_workers: int | None = None
    retries: int = 0

    @property
    def device(self) -> torch.device:
        return torch.device("cuda" if self.gpus else "cpu")

    @property
    def fewest(self) -> int:
        return self.min_workers or max(self.workers, 1)

    def room_in(self, cluster: Sequence[Nodes]) -> int:
        """How many such workers fit. A worker cannot span two machines."""

        def on_one(nodes: Nodes) -> int:
            return int(min([nodes.cpus / self.cpus, *([nodes.gpus / self.gpus] if self.gpus else [])]) + 1e-9)

        return sum(on_one(nodes) * nodes.number for nodes in cluster)

    def __str__(self) -> str:
        return f"{self.fewest} worker(s) with {self.cpus} core(s)" + (f" and {self.gpus:g} GPU" * bool(self.gpus))


def given_cluster() -> str | None:
    """The address of the cluster to join. `ray job submit` sets it for its jobs."""
    address = os.environ.get("RAY_ADDRESS")
    return address if address and address != "local" else None


def this_machine() -> Nodes:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return Nodes(cores, torch.cuda.device_count())


def place(scale: ScaleSettings, cluster: Sequence[Nodes] | None = None, alone: bool = False) -> Placement:
    """Resolve `scale`'s defaults for `cluster` or this machine, and refuse what can never fit.

    A run that is `alone` shares out all of the machine's cores among its workers.
    """
    machines = [this_machine()] if cluster is None else cluster
    gpus = float(any(nodes.gpus for nodes in machines) if scale.gpu == "auto" else scale.gpu)
    cpus = scale.cpus or (max(1, int(machines[0].cpus) // max(scale.workers, 1)) if alone else 1)
    placement = Placement(scale.workers, cpus, gpus, scale.min_workers, scale.retries)
    if (room := placement.room_in(machines)) < placement.fewest:
        sizes = ", ".join(f"{nodes.number} x ({nodes.cpus:g} cores, {nodes.gpus:g} GPUs)" for nodes in machines)
        where = "this machine" if cluster is None else "the cluster, at its largest,"
        raise BadInput(
            f"scale.workers, scale.cpus and scale.gpu ask for {placement}, but {where} has room for {room}: {sizes}"
        )
    return placement
