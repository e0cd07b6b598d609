"""Running a job in this process or on Ray, which is imported only when the settings call for it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import torch

from fbcc.runtime.placement import Placement, ScaleSettings, asked_for, given_cluster, in_ray, place, this_machine
from fbcc.training.events import Observer

T = TypeVar("T")


@contextmanager
def placed(
    scale: ScaleSettings,
    alone: bool,
    shared: Path | None = None,
    tracking_uri: str | None = None,
    in_cloud: bool = False,
) -> Iterator[Placement]:
    """What each run takes, with Ray running for as long as this lasts unless `scale.workers` is 0.

    Refuses what can never fit, and a `shared` folder or tracking store that some node cannot reach.
    Work is `in_cloud` if it writes to S3 anywhere else than in `shared`.
    """
    if scale.workers == 0:
        placement, threads = place(scale), torch.get_num_threads()
        torch.set_num_threads(scale.cpus or min(threads, int(this_machine().cpus)))
        try:
            yield placement
        finally:
            torch.set_num_threads(threads)
        return
    embedded = None if given_cluster() or in_ray() else place(scale, alone=alone)._replace(embedded=True)
    from fbcc.runtime import capacity, cluster, nodes

    # A tracking server may send its clients straight to S3 with their artifacts.
    in_cloud = in_cloud or any(str(each).startswith(("s3:", "http:", "https:")) for each in (shared, tracking_uri))
    with cluster.connected(in_cloud):
        alive = capacity.alive()
        largest = alive if embedded else capacity.at_largest()
        placement = embedded or (place(scale, largest) if largest else asked_for(scale, alive))
        now, at_most = (sum(each.number for each in machines) for machines in (alive, largest or alive))
        grows = at_most > now or placement.room_in(alive) < placement.fewest
        placement = placement._replace(one_machine=now == 1 and not grows)
        if shared and not placement.one_machine:
            nodes.require_shared(shared, tracking_uri, grows)
        with capacity.announcing_waits(placement, limits_known=bool(largest)):
            yield placement


def runs_at_once(placement: Placement) -> int:
    """How many the running cluster holds at its largest. Asking for them all is what makes an autoscaler grow."""
    from fbcc.runtime import capacity

    machines = (not placement.embedded and capacity.at_largest()) or capacity.alive()
    return max(1, placement.room_in(machines) // placement.workers)


def perform(job: Callable[[torch.device, Observer], T], placement: Placement, observe: Observer) -> T:
    """Do a training job on Ray Train workers, or here if `placement` has none."""
    if not placement.workers:
        return job(placement.device, observe)
    from fbcc.runtime.workers import on_workers

    return on_workers(job, placement, observe)
