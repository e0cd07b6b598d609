"""Checkpoints of earlier formats."""

from collections.abc import Sequence
from pathlib import Path

import safetensors.torch

from fbcc import storage
from fbcc.basics.version import EARLIER_VERSION
from fbcc.config.keys import Flat, describe_differences
from fbcc.data.stream import Task
from fbcc.migrations import states
from fbcc.model.table import ClusterTable
from fbcc.networks.weights import Tensors, read_header
from fbcc.storage.records import Record


def upgrade_state(header: Record, weights: Tensors, version: int, tasks: Sequence[Task]) -> tuple[Record, Tensors]:
    """Return a checkpoint's structure and weights. Format 1 stored no structure, so the stream's `tasks` imply it."""
    if version > 2:
        return header["structure"], weights
    last_event = header["history"][-1]
    if version == 1:
        begun = tasks[: last_event["task"]]
        classes = [name for task in begun for name in task.classes]
        structure = states.structure_from_format_1([task.clusters for task in begun], classes)
        weights = states.tensors_from_format_1(weights)
    else:
        credits = [name for name in weights if name.startswith("assigner.") and name.endswith(".credits")]
        corrections = max((len(weights[name]) for name in credits), default=0)
        structure = {"tasks": header["parts"], "corrections": corrections, "table": header["table"]}
    return states.from_format_2(structure, weights, within_task="epoch" in last_event)


def upgrade_event(stored: Record) -> Record:
    return {"version": EARLIER_VERSION} | stored


def find_interrupted_learning(folders: Sequence[Path], identity: Flat, table: ClusterTable) -> Path | None:
    """Find the run folder in which format 2 was adding the same task to a model with this `table`.

    Format 2 named these folders by a digest of the model as it stored it, which cannot be computed from today's model.
    """
    for folder in folders:
        newest = max(folder.glob("checkpoints/task-*.safetensors"), key=lambda file: file.name, default=None)
        if not (newest and "epoch" in newest.name):
            continue
        content = newest.read_bytes()
        header = read_header(content)
        if header["format"] != 2 or describe_differences(storage.read_record(folder / "identity.json"), identity):
            continue
        weights = {name.removeprefix("weights/"): tensor for name, tensor in safetensors.torch.load(content).items()}
        structure, _ = upgrade_state(header, weights, 2, ())
        if _summarise_table(ClusterTable.from_record(structure["table"])) == _summarise_table(table):
            return folder
    return None


def _summarise_table(table: ClusterTable) -> list[tuple[object, ...]]:
    """Describe each cluster without its parts' numbers, because in format 2 each new task renumbers the corrections."""
    return [(cluster.number, cluster.name, cluster.images, len(cluster.parts)) for cluster in table.clusters]
