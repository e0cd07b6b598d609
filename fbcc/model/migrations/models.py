"""Bringing what earlier releases stored up to today's format. Each function takes a record and the format it is in.

Format 1 is release 0.1. Format 2 stores a method and its assigner apart, adds the cluster table, and gives the
frozen teacher's method its own name.
"""

from torch import Tensor

from fbcc.methods.base import columns
from fbcc.model.table import ClusterTable
from fbcc.storage.records import Record

ASSIGNER_1 = ("experts", "centres", "spread", "density", "radii", "means", "alignment", "last_encoder")


def tensors(stored: dict[str, Tensor], version: int) -> dict[str, Tensor]:
    if version > 1:
        return stored
    held = {name.partition(".")[0] for name in stored}
    has_probe = {"exemplars", "projector"} <= held  # Co2L, CILA and FNC2. Any other `head` is the method's own.

    def renamed(name: str) -> str:
        owner = name.partition(".")[0]
        if name == "ridge":
            return "assigner.density.ridge"
        if owner in ASSIGNER_1 or (owner == "head" and has_probe):
            return f"assigner.{name}"
        is_k_means = held == {"encoder", "centres", "spread"}
        return f"method.{name.replace('encoder', 'teacher', 1) if is_k_means else name}"

    return {renamed(name): tensor for name, tensor in stored.items()}


def model(record: Record, version: int) -> Record:
    """model.json. `tensors` says in which format its weights are."""
    since = {"corrections": 0, "history": [], "origin": record["sha256"][:12], "framing": {"colours": "raw"}}
    record = since | record | {"tensors": version}
    if version > 1:
        return record
    table, names = ClusterTable(), record.get("classes", [])
    for task in range(1, len(record["clusters"]) + 1):
        own = columns(record["clusters"], task)
        table = table.with_task(task, range(own.start, own.stop), names[own])
    changed = {"settings": record["recipe"], "tasks": record["clusters"], "table": table.to_record()}
    return record | changed | {"plugins": []}
