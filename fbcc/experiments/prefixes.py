"""Training each prefix once. Runs whose settings have not yet differed in anything that matters share checkpoints.

A prefix is a run's first tasks. Its checkpoint holds the history too, so a run that starts from one tells the whole
story. The cache only saves time: an entry that is missing, damaged or cannot be written costs nothing else.
"""

import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from fbcc import storage
from fbcc.basics.errors import InUse
from fbcc.basics.version import code_version
from fbcc.networks.weights import has_header
from fbcc.runs.config import Config
from fbcc.runs.key import RunKey
from fbcc.runs.run import SHARED, read_shared_tasks
from fbcc.runtime.placement import Placement
from fbcc.storage.workspace import Workspace
from fbcc.training import checkpoints
from fbcc.training.events import Event, Observer, TaskDone


def name_prefix(key: RunKey, placement: Placement, task: int) -> str:
    """Return a name that two runs share only if they are identical through `task`, down to their rounding."""
    # Workers and threads decide the order of sums, and the processor decides which kernels run.
    arithmetic = [max(1, placement.workers), placement.cpus, bool(placement.gpus), torch.__version__]
    arithmetic += [torch.backends.cpu.get_cpu_capability(), key.config.train.uses_bfloat16(torch.device("cpu"))]
    return hashlib.sha256(json.dumps([key.digest_prefix(task), code_version(), arithmetic]).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class PrefixCache:
    folder: Path
    most_bytes: float

    @classmethod
    def from_config(cls, config: Config, workspace: Workspace) -> "PrefixCache | None":
        gigabytes = config.scale.prefix_cache_gb
        return cls(workspace.prefixes, gigabytes * 1e9) if gigabytes else None

    @contextmanager
    def share(self, key: RunKey, folder: Path, tasks: int, placement: Placement) -> Iterator[Observer]:
        """Bring a run forward to the longest of its prefixes that another run has made or is making.

        The rest are locked until the observer hears that they are done. Every run locks its shorter prefixes first,
        so no two can wait for each other.
        """
        saved = folder / "checkpoints"
        done = sum(isinstance(event, TaskDone) for event in checkpoints.load_newest(saved).history)
        to_do = range(done + 1, tasks + 1)
        entries = {task: self.folder / f"{name_prefix(key, placement, task)}.safetensors" for task in to_do}
        locks = {task: ExitStack() for task in to_do}

        def offer(event: Event) -> None:
            if isinstance(event, TaskDone) and event.task in locks:
                with locks.pop(event.task), suppress(OSError):
                    self._put(entries[event.task], checkpoints.get_task_end_path(saved, event.task))

        try:
            for task, lock in locks.items():
                lock.enter_context(_wait_for_lock(entries[task].with_suffix(storage.LOCK_FILE)))
                if entries[task].exists():
                    lock.close()
            longest = next((task for task in reversed(to_do) if self._take(entries[task], saved, task)), done)
            for task in range(done + 1, longest + 1):
                locks.pop(task).close()
            if longest > done:
                shared = [*read_shared_tasks(folder), *range(done + 1, longest + 1)]
                storage.write_record(folder / SHARED, {"tasks": shared})
            yield offer
        finally:
            for lock in locks.values():
                lock.close()
            with suppress(OSError):
                self._evict()

    def _take(self, entry: Path, saved: Path, task: int) -> bool:
        """Copy an entry among a run's checkpoints, and return whether it was there and whole."""
        try:
            checkpoint = checkpoints.read(entry)
        except (OSError, *checkpoints.DAMAGE_ERRORS):
            return False
        checkpoints.save(checkpoint, saved)
        with suppress(OSError):  # Marks it as recently used, in the one way that S3 has too.
            self._put(entry, checkpoints.get_task_end_path(saved, task))
        return True

    def _put(self, entry: Path, checkpoint: Path) -> None:
        if checkpoint.stat().st_size <= self.most_bytes:
            storage.write(entry, checkpoint.read_bytes())

    def _evict(self) -> None:
        """Delete the least recently used entries that do not fit."""
        entries = [(path, path.stat()) for path in self.folder.glob(f"{checkpoints.SHARED_KEY}.safetensors")]
        total = 0
        for path, status in sorted(entries, key=lambda entry: -entry[1].st_mtime):
            total += status.st_size
            if total > self.most_bytes and has_header(path):  # Any other file is a user's.
                path.unlink(missing_ok=True)


@contextmanager
def _wait_for_lock(path: Path) -> Iterator[None]:
    """Hold a lock, however long its turn takes. A lock ends with its process, so a killed run holds nobody up."""
    with ExitStack() as held:
        while True:
            with suppress(InUse):
                held.enter_context(storage.lock(path))
                break
            time.sleep(0.1)
        yield
