"""An executor takes an experiment's runs and tells how each ended. This one is the calling process itself."""

from collections import deque
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from fbcc.basics.addresses import redact
from fbcc.basics.errors import BadInput, Diverged, RunFailed, describe_out_of_memory
from fbcc.data.stream import IndexedStream
from fbcc.networks.backbone import StoredBackbone
from fbcc.runs import tracebacks
from fbcc.runs.identity import require_visible
from fbcc.runs.key import RunKey
from fbcc.runs.run import Pruned, Run
from fbcc.runtime.placement import Placement
from fbcc.runtime.session import limit_threads
from fbcc.training.events import Observer


@dataclass(frozen=True, eq=False)
class Job:
    """A run with all that it needs, so that its process has to find no data, plug-in or network."""

    run: Run
    key: RunKey
    stream: IndexedStream
    backbone: StoredBackbone | None
    home: Path
    """The experiment's folder."""
    rungs: Collection[int] = ()
    """The tasks after which the run waits for its observer, which may raise `Pruned`."""


class Ending(NamedTuple):
    state: Literal["complete", "pruned", "failed"]
    reason: str | None = None
    diverged: bool = False
    traceback: str | None = None


class Executor(Protocol):
    placement: Placement

    def count_slots(self) -> int:
        """Return how many jobs should be under way at once."""

    def submit(self, job: Job, observe: Observer) -> None:
        """Take on a job. `observe` hears its events in the caller's thread, during `wait`."""

    def wait(self) -> tuple[Job, Ending]:
        """Let the submitted jobs run until one has ended."""

    def release(self) -> None:
        """Give the machines back, and drop any job that has not ended. A later job takes them again."""


class LocalExecutor:
    """Runs jobs in turn in this process, without Ray."""

    def __init__(self, placement: Placement):
        self.placement = placement
        self._queue: deque[tuple[Job, Observer]] = deque()

    def count_slots(self) -> int:
        return 1

    def submit(self, job: Job, observe: Observer) -> None:
        self._queue.append((job, observe))

    def wait(self) -> tuple[Job, Ending]:
        job, observe = self._queue.popleft()
        return job, attempt(job, self.placement, observe)

    def release(self) -> None:
        self._queue.clear()


def attempt(job: Job, placement: Placement, observe: Observer) -> Ending:
    """Execute a job in this process. An error ends only that job."""
    if placement.workers <= 1:
        placement = placement._replace(workers=0)  # A lone worker is this process, which saves starting Ray Train.
        import_libraries()
    try:
        require_visible(job.home)
        with limit_threads(placement.cpus), job.run.lock(job.key):
            job.run.train(job.key, job.stream.load(), job.backbone, placement, observe)
    except Pruned as pruned:
        return Ending("pruned", str(pruned))
    except Exception as error:
        return describe_failure(error)
    return Ending("complete")


def import_libraries() -> None:
    """Import what training would on first use, which would add seconds to one run of a comparison."""
    import sklearn.cluster  # noqa: F401
    import torch._dynamo  # noqa: F401


def describe_failure(error: BaseException) -> Ending:
    reason = str(error) if isinstance(error, BadInput | RunFailed) else describe_out_of_memory(error)
    reason = reason or f"{type(error).__name__}: {error}"
    return Ending("failed", redact(reason), isinstance(error, Diverged), tracebacks.format_error(error))
