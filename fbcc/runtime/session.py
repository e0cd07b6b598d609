"""Running a job in this process or on Ray, which is imported only when the settings call for it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

import torch

from fbcc import storage
from fbcc.data.embedder import Mapper, map_here
from fbcc.runtime.placement import (
    Placement,
    ScaleSettings,
    get_cluster_address,
    is_in_ray,
    measure_machine,
    place,
    resolve_scale,
)
from fbcc.training.events import Observer

log = logging.getLogger(__name__)

T = TypeVar("T")


@contextmanager
def acquire_machines(
    scale: ScaleSettings, *, alone: bool, shared: Path | None = None, in_cloud: bool = False
) -> Iterator[Placement]:
    """Give what each run takes, with Ray running for as long as this lasts unless `scale.workers` is 0.

    A run is `alone` unless it is one of an experiment's. Work is `in_cloud` if it may use S3 anywhere else than in
    `shared`, as the client of a tracking server may. Refuses what can never fit on this machine, and a `shared` folder
    that some node of a cluster cannot reach.
    """
    if scale.workers == 0:
        cpus = scale.cpus or min(torch.get_num_threads(), int(measure_machine().cpus))
        placement = place(scale)._replace(cpus=cpus)
        with limit_threads(cpus):
            yield placement
        return

    embedded = None if get_cluster_address() or is_in_ray() else place(scale, alone=alone)._replace(embedded=True)
    from fbcc.runtime import cluster

    with cluster.connect(in_cloud=in_cloud or bool(shared and not storage.is_local(shared))):
        yield embedded or _place_on_cluster(scale, shared, alone=alone)


def count_runs_at_once(placement: Placement) -> int:
    """Return how many runs of an experiment to ask the running Ray for at once."""
    from fbcc.runtime import nodes

    if placement.parallel and not placement.embedded:
        return placement.parallel  # Asking for more than the cluster holds is what makes an autoscaler grow.
    return placement.count_runs(nodes.list_living())


def run_job(job: Callable[[torch.device, Observer], T], placement: Placement, observe: Observer) -> T:
    """Do a training job on Ray Train workers, or here if `placement` has none."""
    if not placement.workers:
        return job(placement.device, observe)
    from fbcc.runtime.workers import run_on_workers

    return run_on_workers(job, placement, observe)


def make_mapper(placement: Placement) -> Mapper:
    """Return a way to embed. One machine needs no workers: this process has all its cores, and no time to start."""
    if placement.one_machine:
        return map_here(placement.device if torch.cuda.is_available() else torch.device("cpu"))
    from fbcc.runtime.shards import map_batches

    return partial(map_batches, placement=placement)


def _place_on_cluster(scale: ScaleSettings, shared: Path | None, *, alone: bool) -> Placement:
    """Resolve `scale` on a cluster. No request is too large, because Ray does not tell what a cluster can grow to."""
    from fbcc.runtime import nodes

    machines = nodes.list_living()
    placement = resolve_scale(scale, machines)
    room = placement.count_workers(machines)
    runs = 1 if alone else scale.parallel or 1
    grows = room < runs * placement.fewest
    one_machine = sum(size.number for size in machines) == 1 and not grows
    if shared and not one_machine:
        nodes.require_shared(shared)
    if room < placement.fewest:
        log.info(
            "Waiting for nodes: this needs %s, and the cluster now has room for %d. "
            "If none comes, `ray status` says why, such as a quota of the cloud account",
            placement,
            room,
        )
    if scale.gpu == "auto" and not any(size.cpus for size in machines):
        nodes.wait_for_a_core()  # A head without workers does not show whether they will have GPUs.
        placement = resolve_scale(scale, nodes.list_living())
    return placement._replace(one_machine=one_machine)


@contextmanager
def limit_threads(number: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(number)
    try:
        yield
    finally:
        torch.set_num_threads(before)
