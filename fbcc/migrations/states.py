"""A model's state in earlier formats: its structure and its tensors, as model folders and checkpoints both hold them.

Format 2 stores a method and its assigner apart, and adds the cluster table. Format 3 stores a backbone apart, lists
the assigner's parts, numbers a correction like any other part, and gives a frozen teacher a memory.
"""

import re
from collections.abc import Sequence
from itertools import zip_longest

import torch
from torch.nn.functional import pad

from fbcc.assigners.memory.assigner import INITIAL_REACH, INITIAL_REACH_WEIGHT
from fbcc.networks.weights import Tensors
from fbcc.storage.records import Record

ASSIGNER_IN_FORMAT_1 = ("experts", "centres", "spread", "density", "radii", "means", "alignment", "last_encoder")
BACKBONE_IN_FORMAT_2 = "method.teacher.0."


def tensors_from_format_1(stored: Tensors) -> Tensors:
    """Give the tensors the names that they have in format 2."""
    modules = {name.partition(".")[0] for name in stored}
    has_probe = {"exemplars", "projector"} <= modules  # Co2L, CILA and FNC2. Any other `head` is the method's own.
    is_k_means = modules == {"encoder", "centres", "spread"}

    def rename(name: str) -> str:
        module = name.partition(".")[0]
        if name == "ridge":
            return "assigner.density.ridge"
        if module in ASSIGNER_IN_FORMAT_1 or (module == "head" and has_probe):
            return f"assigner.{name}"
        return f"method.{name.replace('encoder', 'teacher', 1) if is_k_means else name}"

    return {rename(name): tensor for name, tensor in stored.items()}


def structure_from_format_1(tasks: Sequence[int], classes: Sequence[str]) -> Record:
    """Return the structure as format 2 has it. Each part was one cluster, so the tasks' counts imply the table."""
    task_of_part = [task for task, count in enumerate(tasks, 1) for _ in range(count)]
    clusters = [
        {"number": part, "task": task, "parts": [part], "name": name}
        for part, (task, name) in enumerate(zip_longest(task_of_part, classes))
    ]
    return {"tasks": list(tasks), "corrections": 0, "table": {"clusters": clusters, "issued": len(clusters)}}


def backbone_from_format_2(stored: Tensors) -> Tensors:
    """Return the frozen teacher's tensors, if that was all that the method held."""
    method_names = [name for name in stored if name.startswith("method.")]
    if not all(name.startswith(f"{BACKBONE_IN_FORMAT_2}network.") for name in method_names):
        return {}
    return {name.removeprefix(BACKBONE_IN_FORMAT_2): stored[name] for name in method_names}


def from_format_2(structure: Record, stored: Tensors, *, within_task: bool = False) -> tuple[Record, Tensors]:
    """Convert a state of format 2, in which corrections' rows follow all others and are counted backwards from -1."""
    tasks, corrections = structure["tasks"], structure["corrections"]
    fitted = sum(tasks)
    backbone = {BACKBONE_IN_FORMAT_2 + name for name in backbone_from_format_2(stored)}
    tensors = {name: tensor for name, tensor in stored.items() if name not in backbone}
    if {"method.cluster_layer.0.weight", "method.prototypes"} <= tensors.keys():  # FBCC's.
        tensors = {re.sub(r"^method\.frozen\.", "method.past.", name): tensor for name, tensor in tensors.items()}

    if "assigner.radius" in tensors:  # Carried.
        tensors["assigner.widening"] = torch.ones(())

    task_of_correction = [len(tasks)] * corrections
    if "assigner.experts.0.radii" in tensors:
        for task, count in enumerate(tasks, 1):
            for correction in _drop_unfitted_corrections(tensors, f"assigner.experts.{task - 1}.", count):
                task_of_correction[correction] = task
    factors = [name for name in tensors if re.match(r"(assigner|beside)\..*factor$", name)]
    for density in (name.removesuffix("factor") for name in factors):
        credits = tensors[f"{density}credits"] if corrections else torch.zeros(0)
        missing = len(tensors[f"{density}means"]) - len(credits) if len(credits) else 0
        tensors[f"{density}credits"] = pad(credits, (missing, 0))

    parts: list[Record] = [{"task": task} for task, count in enumerate(tasks, 1) for _ in range(count)]
    parts += [{"task": task, "is_correction": True, "images": 0} for task in task_of_correction]
    has_method = any(name.startswith("method.") for name in tensors)
    if "assigner.radii" in tensors and "assigner.density.ridge" in tensors and not has_method:
        _add_memory(tensors, parts)
    table = structure["table"]
    clusters = [
        {key: value for key, value in cluster.items() if key != "merged"}
        | {"parts": [part % (fitted + corrections) for part in cluster["parts"]]}
        | {"curated": cluster.get("merged", False) or min(cluster["parts"]) < 0, "counted": True}
        for cluster in table["clusters"]
        if not (within_task and cluster["task"] == len(tasks))  # A task now makes its clusters only when it ends.
    ]
    issued = table["issued"] - (len(table["clusters"]) - len(clusters))
    return {"tasks": tasks, "parts": parts, "table": table | {"clusters": clusters, "issued": issued}}, tensors


def _add_memory(tensors: Tensors, parts: list[Record]) -> None:
    """Turn each fitted part of a model on frozen features into one cell, which can move but not divide."""
    sizes = tensors["assigner.density.sizes"]
    for part, size in zip(parts, sizes.tolist(), strict=True):
        part.setdefault("images", round(size))
    filled = torch.tensor([number for number, part in enumerate(parts) if part["images"]], dtype=torch.long)
    tasks = torch.tensor([part["task"] for part in parts])[filled]
    means = tensors["assigner.density.means"]
    cells = {"means": means[filled], "weights": sizes[filled], "images": sizes[filled].double()}
    cells |= {"parts": filled, "first_tasks": tasks, "last_tasks": tasks.clone()}
    tensors |= {f"assigner.cells.{name}": tensor for name, tensor in cells.items()}
    tensors["assigner.reach"] = torch.tensor([INITIAL_REACH, INITIAL_REACH_WEIGHT])


def _drop_unfitted_corrections(tensors: Tensors, expert: str, fitted: int) -> list[int]:
    """Keep only the corrections that this expert fitted, and return their numbers. It had a row for every one."""
    kept = tensors[f"{expert}density.sizes"][fitted:].nonzero()[:, 0]
    rows = torch.cat([torch.arange(fitted), fitted + kept])
    for name in ("density.means", "density.sizes", "radii"):
        tensors[expert + name] = tensors[expert + name][rows]
    tensors[f"{expert}density.credits"] = tensors.get(f"{expert}density.credits", torch.zeros(0))[kept]
    return kept.tolist()
