"""A run's checkpoints: one safetensors file each, with the history so far as JSON in its header."""

import hashlib
import json
import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from fbcc import storage
from fbcc.basics.errors import NewerFormat, RunFailed
from fbcc.data.stream import Stream
from fbcc.model.folder import serialise
from fbcc.model.migrations import models as migrations
from fbcc.model.model import Model
from fbcc.model.table import ClusterTable
from fbcc.training.events import EpochDone, Event, TaskDone

log = logging.getLogger(__name__)

HISTORY = "history.json"
KEPT = 2  # The second stands in if the newest is damaged.
DAMAGE = (safetensors.SafetensorError, ValueError, KeyError, TypeError)


@dataclass
class Checkpoint:
    history: list[Event] = field(default_factory=list)
    """Its last event says where training stood."""
    weights: dict[str, Tensor] = field(default_factory=dict)
    table: ClusterTable | None = None
    """Format 1 has none: the tasks imply it."""
    optimisers: dict[str, dict[str, Tensor]] = field(default_factory=dict)
    """By phase; empty at a task's end."""
    parts: list[int] = field(default_factory=list)
    """In each task. Format 1 has none: there, every task has the number that its stream gives."""

    @classmethod
    def of(cls, model: Model, history: list[Event], optimisers: dict[str, dict[str, Tensor]]) -> "Checkpoint":
        """On the CPU, because the process that it goes to may have no GPU."""
        weights = {name: tensor.cpu() for name, tensor in model.state_dict().items()}
        return cls(history, weights, model.table, optimisers, list(model.method.clusters))

    def restore(self, model: Model, stream: Stream) -> None:
        """Bring a model that has not got further through `stream` to this point."""
        if not self.history:
            return
        for number in range(model.task + 1, self.history[-1].task + 1):
            task = stream.numbered[number]
            model.start_task(self.parts[number - 1] if self.parts else task.clusters, task.classes)
        if isinstance(self.history[-1], TaskDone):
            model.end_task()
        model.load_state_dict(self.weights)
        model.table = self.table or model.table


def after_task(folder: Path, task: int) -> Path:
    return folder / f"task-{task:04d}-finished.safetensors"


def tasks_done(folder: Path) -> int:
    """Judged by the files' names alone."""
    return max((int(path.name.split("-")[1]) - ("epoch" in path.name) for path in files(folder)), default=0)


def save(checkpoint: Checkpoint, folder: Path) -> None:
    last = checkpoint.history[-1]
    path = after_task(folder, last.task)
    if isinstance(last, EpochDone):  # Names sort in run order.
        path = folder / f"task-{last.task:04d}-epoch-{last.epoch:06d}.safetensors"
    groups = {"weights": checkpoint.weights, **checkpoint.optimisers}
    tensors = {f"{group}/{name}": value for group, members in groups.items() for name, value in members.items()}
    header: dict[str, Any] = {"format": storage.FORMAT, "history": [vars(event) for event in checkpoint.history]}
    header["table"] = checkpoint.table and checkpoint.table.to_record()
    header["parts"] = checkpoint.parts
    try:
        storage.write(path, serialise(tensors, {"fbcc": json.dumps(header | {"checksum": _checksum(header, tensors)})}))
    except OSError as error:
        raise RunFailed(
            f"cannot write a checkpoint to {folder}: {error.strerror or error}. Make room, and repeat the command"
        ) from error
    # Any later name is a damaged file that `newest` passed over.
    superseded = [other for other in files(folder) if other.name <= path.name][:-KEPT]
    for old in superseded:
        old.unlink()


def newest(folder: Path) -> Checkpoint:
    """The last whole checkpoint, or an empty one."""
    for path in reversed(files(folder)):
        try:
            return read(path)
        except NewerFormat:
            raise
        except DAMAGE as error:
            log.warning("Passing over the damaged checkpoint %s (%s)", path, error)
    return Checkpoint()


def read(path: Path) -> Checkpoint:
    content = path.read_bytes()
    groups: dict[str, dict[str, Tensor]] = {}
    for key, value in (tensors := safetensors.torch.load(content)).items():
        group, name = key.split("/", 1)
        groups.setdefault(group, {})[name] = value
    metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]
    header = json.loads(metadata["fbcc"])
    intact, version = (
        header.pop("checksum", None) in (None, _checksum(header, tensors)),
        storage.take_version(header, path),
    )
    if not intact:  # Format 1 has no checksum.
        raise ValueError("it does not match its checksum")
    table = ClusterTable.from_record(header["table"]) if header.get("table") else None
    return Checkpoint(
        _events(header), migrations.tensors(groups.pop("weights"), version), table, groups, header.get("parts", [])
    )


def history(folder: Path) -> list[Event]:
    """Also of a run whose checkpoints were retired."""
    retired = folder / HISTORY
    return newest(folder).history or (_events(storage.read_record(retired)) if retired.exists() else [])


def retire(folder: Path) -> None:
    """For a run that will never go on: keep its history, which MLflow may still lack, and delete its weights."""
    storage.write_record(folder / HISTORY, {"history": [vars(event) for event in history(folder)]})
    for path in files(folder):
        path.unlink()


def _checksum(header: dict[str, Any], tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(json.dumps(header).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(repr((name, tensor.dtype, tuple(tensor.shape))).encode())
        digest.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]


def _events(record: dict[str, Any]) -> list[Event]:
    return [EpochDone(**event) if "epoch" in event else TaskDone(**event) for event in record["history"]]


def files(folder: Path) -> list[Path]:
    return sorted(folder.glob("task-*.safetensors"), key=lambda path: path.name)
