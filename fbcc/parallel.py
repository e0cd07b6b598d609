"""Many runs at once on Ray: a study's cells, and a search's reruns."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fbcc.config import Config
from fbcc.data.stream import Stream
from fbcc.runs import Result, Run, require_visible
from fbcc.runtime.placement import Placement
from fbcc.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass
class Streams:
    """Each distinct stream, loaded once."""

    workspace: Workspace
    loaded: dict[str, Stream] = field(default_factory=dict)

    def of(self, config: Config) -> Stream:
        if config.stream_key not in self.loaded:
            self.loaded[config.stream_key] = config.load_stream(self.workspace.cache)
        return self.loaded[config.stream_key]


def at_once(placement: Placement) -> int:
    """How many runs the cluster holds at its largest. Asking for them all is what makes an autoscaler grow."""
    from fbcc.runtime import nodes

    return max(1, placement.room_in(nodes.at_largest()) // placement.workers)


def inside(placement: Placement) -> Placement:
    """A one-worker run trains in the process that Ray gave it, which saves starting a worker group."""
    return placement if placement.workers > 1 else placement._replace(workers=0)


def run_all(runs: Sequence[Run], streams: Streams, placement: Placement, home: Path) -> list[Result | str]:
    """Each run's result, or why it failed. Finished runs are not run again, and a failure stops no other.

    `home` is the folder of the search or study, which every node must see.
    """
    outcomes: dict[int, Result | str] = {
        index: run.result() | {"run_id": run.settle(streams.of(run.config), "complete")}
        for index, run in enumerate(runs)
        if run.finished
    }
    if outcomes:
        log.info("%d of %d runs have already finished", len(outcomes), len(runs))
    waiting = {index: run for index, run in enumerate(runs) if index not in outcomes}
    try:
        for index, outcome in (_on_ray if placement.workers else _in_turn)(waiting, streams, placement, home):
            outcomes[index] = outcome
            if isinstance(outcome, str):
                runs[index].mark("failed", outcome)
            log.info("[%d/%d] %s %s", len(outcomes), len(runs), runs[index].title, _ending(outcome))
    finally:
        for index in sorted(waiting.keys() - outcomes.keys()):
            runs[index].mark("interrupted")
    return [outcomes[index] for index in range(len(runs))]


def _ending(outcome: Result | str) -> str:
    if isinstance(outcome, str):
        return f"failed: {outcome}"
    finished, shared = f"finished in {outcome['seconds']:.0f} s", len(outcome["shared_tasks"])
    return f"{finished}, counting {shared} task(s) shared with other runs" if shared else finished


def attempt(run: Run, stream: Stream, placement: Placement, home: Path, last_task: int | None = None) -> Result | str:
    try:
        require_visible(home)
        return run.execute(stream, inside(placement), last_task=last_task)
    except Exception as error:
        return str(error) or type(error).__name__


def _in_turn(
    runs: dict[int, Run], streams: Streams, placement: Placement, home: Path
) -> Iterator[tuple[int, Result | str]]:
    for index, run in runs.items():
        yield index, attempt(run, streams.of(run.config), placement, home)


def _on_ray(
    runs: dict[int, Run], streams: Streams, placement: Placement, home: Path
) -> Iterator[tuple[int, Result | str]]:
    import ray

    # A run that only waits on its workers must hold no core, or the workers could never get theirs.
    cpus, gpus = (0, 0) if placement.workers > 1 else (placement.cpus, placement.gpus)
    # Ray retries only when the process is lost, and the run then resumes from its checkpoint.
    remote = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=placement.retries)(attempt)
    shared = {id(stream): stream for stream in (streams.of(run.config) for run in runs.values())}
    references = {key: ray.put(stream) for key, stream in shared.items()}
    queue, running, limit = list(runs), dict[ray.ObjectRef, int](), at_once(placement)
    try:
        while queue or running:
            while queue and len(running) < limit:
                # Only runs of one seed can share a prefix, and the later would sit waiting for the earlier.
                busy = Counter(runs[index].config.seed for index in running.values())
                queue.remove(index := min(queue, key=lambda index: busy[runs[index].config.seed]))
                run = runs[index]
                running[remote.remote(run, references[id(streams.of(run.config))], placement, home)] = index
            (done,), _ = ray.wait(list(running))
            try:
                outcome = ray.get(done)
            except ray.exceptions.RayError as error:
                outcome = f"its process was lost: {error}"
            yield running.pop(done), outcome
    finally:
        for reference in running:
            ray.cancel(reference, force=True)
