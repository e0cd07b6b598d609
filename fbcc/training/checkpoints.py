"""A run's checkpoints: one safetensors file each, with the history so far as JSON in its header."""

import hashlib
import json
import logging
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import safetensors.torch
import torch

from fbcc import storage
from fbcc.basics.errors import NewerFormat, RunFailed
from fbcc.data.stream import Stream
from fbcc.migrations import checkpoints as migrations
from fbcc.model.model import Model
from fbcc.networks.weights import Tensors, has_header, read_header, serialise
from fbcc.storage.records import Record
from fbcc.training.events import EpochDone, Event, TaskDone

log = logging.getLogger(__name__)

HISTORY_FILE = "history.json"
NAME_PATTERN = re.compile(r"task-\d+-(finished|epoch-\d+)\.safetensors")
SHARED_KEY = "[0-9a-f]" * 32
"""The glob pattern for the stem of a checkpoint that runs share."""
MAX_KEPT = 2  # The second stands in if the newest is damaged.
DAMAGE_ERRORS = (safetensors.SafetensorError, ValueError, KeyError, TypeError)


@dataclass
class Checkpoint:
    header: Record = field(default_factory=lambda: {"history": []})
    """The format, the history, and the model's structure."""
    weights: Tensors = field(default_factory=dict)
    optimisers: dict[str, Tensors] = field(default_factory=dict)
    """Each phase's optimiser state. It is empty at a task's end."""

    @classmethod
    def from_model(cls, model: Model, history: list[Event], optimisers: dict[str, Tensors]) -> "Checkpoint":
        """Capture the model on the CPU, because the process that the checkpoint goes to may have no GPU."""
        events = [vars(event) for event in history]
        header = {"format": storage.FORMAT, "history": events, "structure": model.get_structure()}
        return cls(header, {name: tensor.cpu() for name, tensor in model.state_dict().items()}, optimisers)

    @cached_property
    def history(self) -> list[Event]:
        """The run's events so far, of which the last says where training stood. Callers must not change the list."""
        return _parse_events(self.header)

    def restore(self, model: Model, stream: Stream) -> None:
        """Bring a model that has not got further through `stream` to this point."""
        if not self.history:
            return
        structure, weights = migrations.upgrade_state(self.header, self.weights, self.header["format"], stream.tasks)
        model.grow_to(structure, within_task=isinstance(self.history[-1], EpochDone))
        model.load_state_dict(weights)


def get_task_end_path(folder: Path, task: int) -> Path:
    return folder / f"task-{task:04d}-finished.safetensors"


def save(checkpoint: Checkpoint, folder: Path) -> None:
    last = checkpoint.history[-1]
    path = get_task_end_path(folder, last.task)
    if isinstance(last, EpochDone):  # Names sort in run order.
        path = folder / f"task-{last.task:04d}-epoch-{last.epoch:06d}.safetensors"
    groups = {"weights": checkpoint.weights, **checkpoint.optimisers}
    tensors = {f"{group}/{name}": value for group, members in groups.items() for name, value in members.items()}
    header = checkpoint.header | {"checksum": _compute_checksum(checkpoint.header, tensors)}
    try:
        storage.write(path, serialise(tensors, header))
    except OSError as error:
        raise RunFailed(
            f"cannot write a checkpoint to {folder}: {error.strerror or error}. Make room, and repeat the command"
        ) from error
    # Any later name is a damaged file that `load_newest` passed over.
    superseded = [other for other in list_files(folder) if other.name <= path.name][:-MAX_KEPT]
    for old in superseded:
        old.unlink()


def load_newest(folder: Path) -> Checkpoint:
    """Load the last undamaged checkpoint, or return an empty one."""
    for path in reversed(list_files(folder)):
        try:
            return read(path)
        except NewerFormat:
            raise
        except DAMAGE_ERRORS as error:
            log.warning("Passing over the damaged checkpoint %s (%s)", path, error)
    return Checkpoint()


def read(path: Path) -> Checkpoint:
    content = path.read_bytes()
    tensors, header = safetensors.torch.load(content), read_header(content)
    checksum = header.pop("checksum", None)
    version = storage.pop_format(dict(header), path)
    if (version > 1 or checksum) and checksum != _compute_checksum(header, tensors):  # Format 1 has none.
        raise ValueError("it does not match its checksum")
    groups: dict[str, Tensors] = {}
    for key, tensor in tensors.items():
        group, name = key.split("/", 1)
        groups.setdefault(group, {})[name] = tensor
    checkpoint = Checkpoint(header, groups.pop("weights"), groups)
    _ = checkpoint.history  # Without a checksum, damage to the history shows only when it is parsed.
    return checkpoint


def read_history(folder: Path) -> list[Event]:
    """Read a run's events from its newest checkpoint, or from the file that `retire` left."""
    if events := load_newest(folder).history:
        return events
    retired = folder / HISTORY_FILE
    return _parse_events(storage.read_record(retired)) if retired.exists() else []


def retire(folder: Path) -> None:
    """Delete the weights of a run that will never go on. Keep its history, which MLflow may still lack."""
    storage.write_record(folder / HISTORY_FILE, {"history": [vars(event) for event in read_history(folder)]})
    for path in list_files(folder):
        path.unlink()


def list_files(folder: Path) -> list[Path]:
    paths = [path for path in folder.glob("task-*") if NAME_PATTERN.fullmatch(path.name)]
    return sorted(paths, key=lambda path: path.name)


def list_shared(folder: Path) -> list[Path]:
    """List the checkpoints that runs have left in `folder` for each other."""
    return [path for path in folder.glob(f"{SHARED_KEY}.safetensors") if has_header(path)]


def _compute_checksum(header: Record, tensors: Tensors) -> str:
    digest = hashlib.sha256(json.dumps(header).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(repr((name, tensor.dtype, tuple(tensor.shape))).encode())
        digest.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]


def _parse_events(record: Record) -> list[Event]:
    events = map(migrations.upgrade_event, record["history"])
    return [EpochDone(**event) if "epoch" in event else TaskDone(**event) for event in events]
