"""What a run asks of the machine or cluster, and whether that can be given. Needs no running Ray."""

import os
import sys
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, Self

import joblib
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from fbcc.basics.addresses import Address
from fbcc.basics.errors import BadInput
from fbcc.basics.wording import format_count
from fbcc.config.schema import Section


class ScaleSettings(Section):
    workers: NonNegativeInt = 1
    """Ray Train workers. 0 trains in this process, without Ray, and a search or study then takes its runs in turn."""
    gpu: Literal["auto"] | bool | Annotated[float, Field(gt=0, le=1)] = "auto"
    """A GPU for each worker, or for a lone worker a fraction of one. `auto` takes one each if there are any.

    In a search or study whose methods all take features, `auto` lets the GPU embed, and the runs fill the cores.
    """
    cpus: PositiveInt | None = None
    """Cores for each worker. Default: a lone run shares out the machine's; on a cluster or in a search, 1."""
    min_workers: PositiveInt | None = None
    """Train on as few as this while machines are missing, and grow again when they return. The batch is unchanged."""
    parallel: PositiveInt | None = None
    """Runs of a search or study to ask for at once. Default: what the living nodes hold. More makes a cluster grow."""
    retries: NonNegativeInt = 10
    """How often a run starts again after losing a worker or a node. Other errors are never retried."""
    prefix_cache_gb: NonNegativeFloat = 4.0
    """Room for checkpoints that the runs of studies and searches share while they are identical. 0 turns that off."""

    @model_validator(mode="after")
    def _check_min_workers(self) -> Self:
        if self.min_workers and self.min_workers > self.workers:
            raise ValueError(f"min_workers={self.min_workers} is more than workers={self.workers}")
        return self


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
    embedded: bool = False
    """Whether fbcc started Ray itself, on loopback."""
    one_machine: bool = True
    """Whether every worker runs on the caller's machine, and so sees its files."""
    parallel: int | None = None
    """The setting `scale.parallel`."""

    @property
    def device(self) -> torch.device:
        return torch.device("cuda" if self.gpus else "cpu")

    @property
    def fewest(self) -> int:
        return self.min_workers or max(self.workers, 1)

    def adapt_to_rows(self, scale: ScaleSettings) -> "Placement":
        """Return the placement of many runs on rows. Their networks are tiny, and one GPU would run them in turn."""
        return self._replace(gpus=0) if scale.gpu == "auto" else self

    def count_workers(self, machines: Sequence[Nodes]) -> int:
        """Return how many such workers fit. A worker cannot span two machines."""
        room = 0
        for size in machines:
            on_one = int(size.cpus // self.cpus)
            if self.gpus:  # Nor can its share of a GPU span two cards. It may divide one only to within rounding.
                on_one = min(on_one, int(size.gpus) * int(1 / self.gpus + 1e-9))
            room += on_one * size.number
        return room

    def count_runs(self, machines: Sequence[Nodes]) -> int:
        """Return how many runs go at once on machines that no others will join."""
        if not self.workers:
            return 1
        fitting = max(1, self.count_workers(machines) // self.workers)
        return min(fitting, self.parallel or fitting)

    def __str__(self) -> str:
        text = f"{format_count(self.fewest, 'worker')} with {format_count(self.cpus, 'core')}"
        return f"{text} and {self.gpus:g} GPU" if self.gpus else text


def get_cluster_address() -> Address | None:
    """Return the address of the cluster to join. `ray job submit` sets it for its jobs."""
    address = os.environ.get("RAY_ADDRESS")
    return Address(address) if address and address != "local" else None


def is_in_ray() -> bool:
    """Return whether this process has joined a cluster already, as a trial or a user's own program may have."""
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def measure_machine() -> Nodes:
    """Return this machine's size, within a container's limits. A GPU counts only if this torch can use it."""
    return Nodes(joblib.cpu_count(), torch.cuda.device_count() if torch.cuda.is_available() else 0)


def resolve_scale(scale: ScaleSettings, machines: Sequence[Nodes], *, alone: bool = False) -> Placement:
    """Resolve the defaults in `scale`. A run that is `alone` shares out all of the cores among its workers."""
    gpus = float(any(size.gpus for size in machines) if scale.gpu == "auto" else scale.gpu)
    if scale.workers > 1 and 0 < gpus < 1:
        raise BadInput(
            f"scale.workers={scale.workers} with scale.gpu={gpus:g} would put two workers of one run on one GPU, "
            "which NCCL refuses. Use scale.gpu=true, or scale.workers=1"
        )
    share = max(1, int(machines[0].cpus) // max(scale.workers, 1)) if alone else 1
    cpus = scale.cpus or share
    return Placement(scale.workers, cpus, gpus, scale.min_workers, scale.retries, parallel=scale.parallel)


def place(scale: ScaleSettings, *, alone: bool = False) -> Placement:
    """Return what `scale` asks of this machine, refusing what can never fit."""
    machine = measure_machine()
    placement = resolve_scale(scale, [machine], alone=alone)
    room = placement.count_workers([machine])
    if room < placement.fewest:
        raise BadInput(
            f"scale.workers, scale.cpus and scale.gpu ask for {placement}, but this machine has room for {room}: "
            f"it has {format_count(machine.cpus, 'core')} and {format_count(machine.gpus, 'GPU')}"
        )
    return placement
