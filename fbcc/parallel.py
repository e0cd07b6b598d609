"""Many runs at once on Ray: a study's cells, and a search's reruns."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

from fbcc.config import Config, ScaleSettings
from fbcc.data.stream import Stream, load_stream
from fbcc.runs import Result, Run
from fbcc.runtime.placement import Placement, given_cluster, place, this_machine
from fbcc.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass
class Streams:
    """Each distinct stream, loaded once."""

    workspace: Workspace
    loaded: dict[str, Stream] = field(default_factory=dict)

    def of(self, config: Config) -> Stream:
        key = config.data.model_dump_json()
        if key not in self.loaded:
            self.loaded[key] = load_stream(config.data, self.workspace.cache)
        return self.loaded[key]


@dataclass(frozen=True)
class Slots:
    """What each of many runs takes, and how many fit at once."""

    placement: Placement
    at_once: int

    @property
    def nested(self) -> bool:
        return self.placement.workers > 1

    @property
    def inside(self) -> Placement:
        """A one-worker run trains in the process that Ray gave it, which saves starting a worker group."""
        return self.placement if self.nested else self.placement._replace(workers=0)


def require_fit(scale: ScaleSettings) -> None:
    """Refuse, before Ray starts, runs that this machine can never hold."""
    if not given_cluster() or scale.workers == 0:
        place(scale, this_machine(), alone=False)


@contextmanager
def slots(scale: ScaleSettings) -> Iterator[Slots]:
    """Ray runs for as long as this lasts, unless `scale.workers` is 0."""
    if scale.workers == 0:
        yield Slots(place(scale, this_machine(), alone=True), 1)
        return
    from fbcc.runtime import cluster

    with cluster.connected():
        placement = place(scale, cluster.capacity(), alone=False, where="the cluster")
        yield Slots(placement, placement.how_many_fit(cluster.capacity()))


def run_all(runs: Sequence[Run], streams: Streams, scale: ScaleSettings) -> list[Result | str]:
    """Each run's result, or why it failed. Finished runs are not run again, and a failure stops no other."""
    outcomes: dict[int, Result | str] = {index: run.result() for index, run in enumerate(runs) if run.settled}
    if outcomes:
        log.info("%d of %d runs have already finished", len(outcomes), len(runs))
    waiting = {index: run for index, run in enumerate(runs) if index not in outcomes}
    try:
        with slots(scale) if waiting else nullcontext() as room:
            for index, outcome in (_on_ray if scale.workers else _in_turn)(waiting, streams, room) if room else ():
                outcomes[index] = outcome
                if isinstance(outcome, str):
                    runs[index].mark("failed", outcome)
                ending = f"failed: {outcome}" if isinstance(outcome, str) else f"finished in {outcome['seconds']:.0f} s"
                log.info("[%d/%d] %s %s", len(outcomes), len(runs), runs[index].title, ending)
    finally:
        for index in waiting.keys() - outcomes.keys():
            runs[index].mark("interrupted")
    return [outcomes[index] for index in range(len(runs))]


def attempt(run: Run, stream: Stream, placement: Placement, last_task: int | None = None) -> Result | str:
    try:
        return run.execute(stream, placement, last_task=last_task)
    except Exception as error:
        return str(error) or type(error).__name__


def _in_turn(runs: dict[int, Run], streams: Streams, slots: Slots) -> Iterator[tuple[int, Result | str]]:
    for index, run in runs.items():
        yield index, attempt(run, streams.of(run.config), slots.inside)


def _on_ray(runs: dict[int, Run], streams: Streams, slots: Slots) -> Iterator[tuple[int, Result | str]]:
    import ray

    # A run that only waits on its workers must hold no core, or the workers could never get theirs.
    cpus, gpus = (0, 0) if slots.nested else (slots.placement.cpus, slots.placement.gpus)
    # Ray retries only when the process is lost, and the run then resumes from its checkpoint.
    remote = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=2)(attempt)
    shared = {id(stream): stream for stream in (streams.of(run.config) for run in runs.values())}
    references = {key: ray.put(stream) for key, stream in shared.items()}
    queue, running = list(runs), dict[ray.ObjectRef, int]()
    try:
        while queue or running:
            while queue and len(running) < slots.at_once:
                run = runs[queue[0]]
                running[remote.remote(run, references[id(streams.of(run.config))], slots.inside)] = queue.pop(0)
            (done,), _ = ray.wait(list(running))
            try:
                outcome = ray.get(done)
            except ray.exceptions.RayError as error:
                outcome = f"its process was lost: {error}"
            yield running.pop(done), outcome
    finally:
        for reference in running:
            ray.cancel(reference, force=True)
