"""Running a job in this process or on Ray, which is imported only when the settings call for it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import torch

from fbcc.runtime.placement import Placement, ScaleSettings, given_cluster, in_ray, place
from fbcc.training.events import Observer

T = TypeVar("T")


@contextmanager
def placed(
    scale: ScaleSettings, alone: bool, shared: Path | None = None, tracking_uri: str | None = None
) -> Iterator[Placement]:
    """What each run takes, with Ray running for as long as this lasts unless `scale.workers` is 0.

    Refuses what can never fit, and a `shared` folder or tracking store that some node cannot reach.
    """
    if scale.workers == 0:
        placement, threads = place(scale), torch.get_num_threads()
        torch.set_num_threads(scale.cpus or threads)
        try:
            yield placement
        finally:
            torch.set_num_threads(threads)
        return
    embedded = None if given_cluster() or in_ray() else place(scale, alone=alone)._replace(embedded=True)
    from fbcc.runtime import cluster, nodes

    with cluster.connected():
        machines = nodes.alive() if embedded else nodes.at_largest()
        placement = embedded or place(scale, machines)._replace(one_machine=sum(each.number for each in machines) == 1)
        if shared and not placement.one_machine:
            nodes.require_shared(shared, tracking_uri)
        with nodes.announcing_waits(placement):
            yield placement


def perform(job: Callable[[torch.device, Observer], T], placement: Placement, observe: Observer) -> T:
    """Do a training job on Ray Train workers, or here if `placement` has none."""
    if not placement.workers:
        return job(placement.device, observe)
    from fbcc.runtime.workers import on_workers

    return on_workers(job, placement, observe)
