"""Learning from a few images and their right names. Each group of them becomes one more part of its cluster."""

import hashlib
import itertools
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fbcc.basics.errors import BadInput
from fbcc.basics.wording import so_many, some_of
from fbcc.data.entries import read_one
from fbcc.data.inputs import chunk_length, in_chunks
from fbcc.model.history import receipts
from fbcc.model.model import Model
from fbcc.model.table import Cluster, folded
from fbcc.photos.curation import operations

log = logging.getLogger(__name__)


class Fix(NamedTuple):
    image: Any
    name: str
    """A cluster's name, `cluster N`, or a new name. An image with none is passed over."""
    place: str
    """Where the user said so."""
    counted_in: int | None = None
    """The cluster whose size includes the image, if that is known."""


class Example(NamedTuple):
    """A fix whose image has been read."""

    fix: Fix
    input: np.ndarray
    digest: str


def correct(model: Model, fixes: Sequence[Fix]) -> Model:
    """All of them or none. An image that has been given this name before is not learned again."""
    named = [fix for fix in fixes if fix.name.strip()]
    if not named:
        raise BadInput("no image has a new name to learn from")
    if unnamed := [fix.place for fix in fixes if not fix.name.strip()]:
        log.warning("Passed over %s without a name: %s", so_many(len(unnamed), "correction"), some_of(unnamed))
    examples, faults = read(model, named)
    if faults := [*faults, *_naming_faults(model, named)]:
        listing = "".join(f"\n  {fault}" for fault in faults)
        raise BadInput(f"{so_many(len(faults), 'correction')} cannot be used, so none was:{listing}")

    new = _not_yet_learned(model, examples)
    if repeats := len(examples) - len(new):
        log.warning("Passed over %s that the model has already learned", so_many(repeats, "correction"))
    if not new:
        return model
    changed = deepcopy(model)
    parts = learn_from(changed, new)
    receipt = {example.digest: [folded(example.fix.name), part] for example, part in zip(new, parts, strict=True)}
    made = len(changed.table.clusters) - len(model.table.clusters)
    detail = f"{so_many(len(new), 'image')}, which made {so_many(made, 'new cluster')}"
    return changed.succeed(model, "correct", detail, receipt)


def read(model: Model, fixes: Sequence[Fix]) -> tuple[list[Example], list[str]]:
    """Those that can be read, and why the others cannot. Only a few images' pixels are held at a time."""
    if not model.assigner.learns_corrections:
        raise BadInput(
            f"this model assigns by {model.settings.method.assigners[0]}, which cannot learn from corrections. That "
            "needs a frozen teacher, embeddings, or method.assignment=experts or carried"
        )
    examples: list[Example] = []
    faults, unread = [], iter(fixes)
    while batch := list(itertools.islice(unread, chunk_length(model.shape.dimensions))):
        readable, images = [], []
        for fix in batch:
            try:
                images.append(_read_one(model, fix.image))
                readable.append(fix)
            except BadInput as error:
                faults.append(f"{fix.place}: {error}")
        if images:
            digests = [hashlib.sha256(image.tobytes()).hexdigest()[:12] for image in images]
            examples += map(Example, readable, model.inputs_of(np.stack(images)), digests)
    return examples, faults


@torch.no_grad()
def learn_from(model: Model, examples: Sequence[Example]) -> list[int]:
    """Changes `model`, and returns the part that each example went into. A new name makes a cluster."""
    wanted = [_cluster_for(model, example.fix.name).number for example in examples]
    inputs = torch.tensor(np.stack([example.input for example in examples]), device=model.device)
    fitted = [number for number, part in enumerate(model.assigner.parts) if not part.is_correction]
    by_part = in_chunks(lambda chunk: model.assigner(model.method, chunk).log_scores, inputs)
    nearest = [fitted[place] for place in by_part[:, fitted].argmax(dim=1).tolist()]
    groups = defaultdict(list)
    for row, number in enumerate(wanted):
        groups[number, nearest[row]].append(row)
    parts = np.zeros(len(examples), int)
    for (number, near), rows in groups.items():
        own = [part for part in operations.resolve(model.table, number).parts if part in fitted]
        towards = own[int(by_part[rows][:, own].sum(dim=0).argmax())] if own else near
        # Borderline images show nothing new about a cluster, and a part for them would take its neighbour's images.
        is_borderline = own and model.assigner.explains(inputs[rows], towards)
        parts[rows] = towards if is_borderline else _add_part(model, number, inputs[rows], towards, closely=False)

    for row in _still_wrong(model, inputs, wanted):
        _add_part(model, wanted[row], inputs[row : row + 1], nearest[row], closely=True)
    for row in _still_wrong(model, inputs, wanted):
        place = examples[row].fix.place
        log.warning("%s is too much like an image with another name, and still goes elsewhere", place)

    gains = Counter(wanted)
    gains.subtract(example.fix.counted_in for example in examples if example.fix.counted_in is not None)
    model.table = model.table.resized(gains).marked(wanted, curated=True)
    return parts.tolist()


def _add_part(model: Model, number: int, inputs: Tensor, towards: int, *, closely: bool) -> int:
    part = model.assigner.add_correction(model.method, inputs, towards, closely=closely)
    cluster = operations.resolve(model.table, number)
    model.table = model.table.with_cluster(replace(cluster, parts=(*cluster.parts, part)))
    return part


def _still_wrong(model: Model, inputs: Tensor, wanted: Sequence[int]) -> list[int]:
    chosen = in_chunks(lambda chunk: model(chunk).log_scores, inputs).argmax(dim=1).tolist()
    return [row for row, column in enumerate(chosen) if model.table.clusters[column].number != wanted[row]]


def _not_yet_learned(model: Model, examples: Sequence[Example]) -> list[Example]:
    """An image's last correction counts for as long as a cluster holds its part, whatever that is called now."""
    last = {digest: fix for receipt in receipts(model.history, "correct") for digest, fix in receipt.items()}
    in_clusters = model.table.columns_by_part()
    learned = {(digest, name) for digest, (name, part) in last.items() if part in in_clusters}
    return [example for example in examples if (example.digest, folded(example.fix.name)) not in learned]


def _naming_faults(model: Model, fixes: Sequence[Fix]) -> list[str]:
    """Names that cannot be given, and files that are given two."""
    faults = []
    first_naming: dict[str, tuple[object, str]] = {}
    for fix in fixes:
        try:
            meaning = model.table.find(fix.name) or folded(_new_name(model, fix.name))
        except BadInput as error:
            faults.append(f"{fix.place}: {error}")
            continue
        if isinstance(fix.image, Path):
            earlier, place = first_naming.setdefault(os.path.realpath(fix.image), (meaning, fix.place))
            if earlier != meaning:
                faults.append(f"{fix.place}: {fix.image} has another name in {place}")
    return faults


def _read_one(model: Model, entry: Any) -> np.ndarray:
    if isinstance(entry, Path) and model.takes_embeddings:
        raise BadInput("this is a model of embeddings. Add --embeddings FILE.npy, and give a row's index as its path")
    return read_one(entry, model.shape)


def _cluster_for(model: Model, name: str) -> Cluster:
    if known := model.table.find(name):
        return known
    new = Cluster(model.table.issued, model.task, (), _new_name(model, name), images=0)
    model.table = model.table.with_cluster(new)
    return new


def _new_name(model: Model, name: str) -> str:
    if operations.BY_NUMBER.fullmatch(folded(name)):
        raise BadInput(f"the model has no {name.strip()}. `fbcc model info` lists its clusters")
    return operations.checked_name(name)
