"""Running a job in this process or on Ray, which is imported only when the settings call for it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import torch

from fbcc.basics.wording import so_many
from fbcc.runtime.placement import Placement, ScaleSettings, asked_for, given_cluster, in_ray, place, this_machine
from fbcc.training.events import Observer

log = logging.getLogger(__name__)

T = TypeVar("T")


@contextmanager
def placed(
    scale: ScaleSettings,
    alone: bool,
    shared: Path | None = None,
    tracking_uri: str | None = None,
    in_cloud: bool = False,
) -> Iterator[Placement]:
    """Give what each run takes, with Ray running for as long as this lasts unless `scale.workers` is 0.

    A run is `alone` unless it is one of a search's or study's. Work is `in_cloud` if it uses S3 anywhere else than in
    `shared`. Refuses what can never fit on this machine, and a `shared` folder or a tracking store that some node of
    a cluster cannot reach.
    """
    if scale.workers == 0:
        placement = place(scale)
        with _threads(scale.cpus or min(torch.get_num_threads(), int(this_machine().cpus))):
            yield placement
        return
    embedded = None if given_cluster() or in_ray() else place(scale, alone=alone)._replace(embedded=True)
    from fbcc.runtime import cluster

    # A tracking server may send its clients straight to S3 with their artifacts.
    is_remote = any(str(location).startswith(("s3:", "http:", "https:")) for location in (shared, tracking_uri))
    with cluster.connected(in_cloud=in_cloud or is_remote):
        yield embedded or _place_on_cluster(scale, shared, tracking_uri, alone=alone)


def runs_at_once(placement: Placement) -> int:
    """How many runs of a search or study to ask the running Ray for at once."""
    from fbcc.runtime import nodes

    if placement.parallel and not placement.embedded:
        return placement.parallel  # Asking for more than the cluster holds is what makes an autoscaler grow.
    return placement.runs_on(nodes.living())


def perform(job: Callable[[torch.device, Observer], T], placement: Placement, observe: Observer) -> T:
    """Do a training job on Ray Train workers, or here if `placement` has none."""
    if not placement.workers:
        return job(placement.device, observe)
    from fbcc.runtime.workers import on_workers

    return on_workers(job, placement, observe)


def _place_on_cluster(scale: ScaleSettings, shared: Path | None, tracking_uri: str | None, *, alone: bool) -> Placement:
    """No request is too large here, because Ray does not tell what a cluster can grow to. It queues the work."""
    from fbcc.runtime import nodes

    machines = nodes.living()
    placement = asked_for(scale, machines)
    room = placement.room_in(machines)
    runs = 1 if alone else scale.parallel or 1
    grows = room < runs * placement.fewest
    one_machine = sum(size.number for size in machines) == 1 and not grows
    if shared and not one_machine:
        nodes.require_shared(shared, tracking_uri, grows=grows)
    if room < placement.fewest:
        log.info(
            "Waiting for nodes: this needs %s, and the cluster now has room for %d. Stop this if none can join",
            placement,
            room,
        )
    if scale.gpu == "auto" and not any(size.cpus for size in machines):
        nodes.wait_for_a_core()  # A head without workers does not show whether they will have GPUs.
        placement = asked_for(scale, nodes.living())
    if not alone and not scale.parallel:
        log.info(
            "The living nodes hold %s at once. To make an autoscaling cluster grow, set scale.parallel higher",
            so_many(runs_at_once(placement), "run"),
        )
    return placement._replace(one_machine=one_machine)


@contextmanager
def _threads(number: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(number)
    try:
        yield
    finally:
        torch.set_num_threads(before)
