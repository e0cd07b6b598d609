"""Training each prefix once. Runs whose settings have not yet differed in anything that matters share checkpoints.

A prefix is a run's first tasks. Its checkpoint holds the history too, so a run that starts from one tells the whole
story. The cache only saves time: an entry that is missing, damaged or cannot be written costs nothing else.
"""

import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from fbcc import storage
from fbcc.basics.errors import InUse
from fbcc.basics.version import code_version
from fbcc.config.keys import Flat
from fbcc.data.stream import Stream
from fbcc.runs.config import Config
from fbcc.runs.run import SHARED, Run, shared_tasks
from fbcc.runtime.placement import Placement
from fbcc.storage.workspace import Workspace
from fbcc.training import checkpoints
from fbcc.training.events import Event, Observer, TaskDone


def key(config: Config, contents: Flat, stream: Stream, placement: Placement, task: int) -> str:
    """Equal for two runs only if they are identical through `task`. `contents` stand for its code and files."""
    # Workers and threads decide the order of sums, and the processor decides which kernels run.
    arithmetic = [max(1, placement.workers), placement.cpus, bool(placement.gpus), torch.__version__]
    arithmetic += [torch.backends.cpu.get_cpu_capability(), config.train.uses_bfloat16(torch.device("cpu"))]
    identity = [task, config.through(task), contents, stream.fingerprint, code_version(), arithmetic]
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class PrefixCache:
    folder: Path
    most_bytes: float

    @classmethod
    def of(cls, config: Config, workspace: Workspace) -> "PrefixCache | None":
        gigabytes = config.scale.prefix_cache_gb
        return cls(workspace.prefixes, gigabytes * 1e9) if gigabytes else None

    def sharing(
        self, run: Run, stream: Stream, placement: Placement, last_task: int | None
    ) -> AbstractContextManager[Observer]:
        tasks = range(1, len(stream.tasks) + 1)[:last_task]
        return self.sharing_keys(
            [key(run.config, run.contents | run.code, stream, placement, task) for task in tasks], run.folder
        )

    @contextmanager
    def sharing_keys(self, keys: list[str], run_folder: Path) -> Iterator[Observer]:
        """Bring a run forward to the longest of these prefixes that another run has made or is making.

        The rest are claimed until the observer hears that they are done. Every run claims its shorter prefixes first,
        so no two can wait for each other.
        """
        own = run_folder / "checkpoints"
        done = sum(isinstance(event, TaskDone) for event in checkpoints.newest(own).history)
        claims = {task: ExitStack() for task in range(done + 1, len(keys) + 1)}

        def offer(event: Event) -> None:
            if isinstance(event, TaskDone) and event.task in claims:
                with claims.pop(event.task), suppress(OSError):
                    self._put(keys[event.task - 1], checkpoints.after_task(own, event.task).read_bytes())

        try:
            for task, claim in claims.items():
                claim.enter_context(self._claim(keys[task - 1]))
                if self._entry(keys[task - 1]).exists():
                    claim.close()
            longest = next((task for task in reversed(claims) if self._copy(keys[task - 1], own, task)), done)
            for task in range(done + 1, longest + 1):
                claims.pop(task).close()
            if longest > done:
                tasks = [*shared_tasks(run_folder), *range(done + 1, longest + 1)]
                storage.write_record(run_folder / SHARED, {"tasks": tasks})
            yield offer
        finally:
            for claim in claims.values():
                claim.close()

    def _entry(self, key: str) -> Path:
        return self.folder / f"{key}.safetensors"

    def _copy(self, key: str, own: Path, task: int) -> bool:
        try:
            checkpoint = checkpoints.read(self._entry(key))
        except (OSError, *checkpoints.DAMAGE):
            return False
        checkpoints.save(checkpoint, own)
        with suppress(OSError):  # Marks it as recently used, in the one way that S3 has too.
            self._put(key, checkpoints.after_task(own, task).read_bytes())
        return True

    def _put(self, key: str, content: bytes) -> None:
        if len(content) > self.most_bytes:
            return
        storage.write(self._entry(key), content)
        entries = [(path, path.stat()) for path in checkpoints.shared_in(self.folder)]
        total = 0
        for path, status in sorted(entries, key=lambda entry: -entry[1].st_mtime):
            total += status.st_size
            if total > self.most_bytes:
                path.unlink(missing_ok=True)

    @contextmanager
    def _claim(self, key: str) -> Iterator[None]:
        """Waits its turn. A claim ends with its process, so a killed run holds nobody up."""
        with ExitStack() as held:
            while True:
                with suppress(InUse):
                    held.enter_context(storage.lock(self._entry(key).with_suffix(storage.LOCK)))
                    break
                time.sleep(0.1)
            yield
