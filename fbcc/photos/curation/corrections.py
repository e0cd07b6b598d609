"""Learning from a few images and their right names. Each set of like ones becomes one more part of its cluster."""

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

from fbcc.assigners.curation import Correctable
from fbcc.basics.errors import BadInput
from fbcc.basics.wording import abbreviate_list, format_count
from fbcc.data.entries import read_entry
from fbcc.data.inputs import apply_in_chunks, choose_chunk_size
from fbcc.model.history import find_receipts
from fbcc.model.model import Model
from fbcc.model.table import Cluster, normalise_name
from fbcc.photos.curation import operations

log = logging.getLogger(__name__)


class Correction(NamedTuple):
    """An image, and the cluster that a user says it belongs in."""

    image: Any
    name: str
    """A cluster's name, `cluster N`, or a new name. An image with none is passed over."""
    source: str
    """The place where the user said so, for messages."""
    counted_in: int | None = None
    """The cluster whose size includes the image, if that is known."""


class Example(NamedTuple):
    """A correction whose image has been read."""

    correction: Correction
    input: np.ndarray
    digest: str


def correct(model: Model, corrections: Sequence[Correction]) -> Model:
    """Learn all the corrections or none. An image that has been given this name before is not learned again."""
    named = [correction for correction in corrections if correction.name.strip()]
    if not named:
        raise BadInput("no image has a new name to learn from")
    if unnamed := [correction.source for correction in corrections if not correction.name.strip()]:
        count = format_count(len(unnamed), "correction")
        log.warning("Passed over %s without a name: %s", count, abbreviate_list(unnamed))
    examples, faults = read_examples(model, named)
    faults += _find_naming_faults(model, named)
    if faults:
        listing = "".join(f"\n  {fault}" for fault in faults)
        raise BadInput(f"{format_count(len(faults), 'correction')} cannot be used, so none was:{listing}")

    new = _select_unlearned(model, examples)
    if repeats := len(examples) - len(new):
        log.warning("Passed over %s that the model has already learned", format_count(repeats, "correction"))
    if not new:
        return model
    changed = deepcopy(model)
    parts = learn_in_place(changed, new)
    receipt = {
        example.digest: [normalise_name(example.correction.name), part]
        for example, part in zip(new, parts, strict=True)
    }
    added = len(changed.table.clusters) - len(model.table.clusters)
    detail = f"{format_count(len(new), 'image')}, which made {format_count(added, 'new cluster')}"
    return changed.record_change(model, "correct", detail, receipt)


def read_examples(model: Model, corrections: Sequence[Correction]) -> tuple[list[Example], list[str]]:
    """Return the examples that can be read, and why the others cannot. Few images' pixels are held at a time."""
    _require_correctable(model)
    examples: list[Example] = []
    faults = []
    unread = iter(corrections)
    while batch := list(itertools.islice(unread, choose_chunk_size(model.shape.dimensions))):
        readable, images = [], []
        for correction in batch:
            try:
                images.append(_read_image(model, correction.image))
                readable.append(correction)
            except BadInput as error:
                faults.append(f"{correction.source}: {error}")
        if images:
            digests = [hashlib.sha256(image.tobytes()).hexdigest()[:12] for image in images]
            examples += map(Example, readable, model.prepare_inputs(np.stack(images)), digests)
    return examples, faults


@torch.no_grad()
def learn_in_place(model: Model, examples: Sequence[Example]) -> list[int]:
    """Teach `model` itself the examples, and return the part that each went into. A new name makes a cluster."""
    targets = [_find_or_add_cluster(model, example.correction.name).number for example in examples]
    inputs = torch.tensor(np.stack([example.input for example in examples]), device=model.device)
    fitted_parts = [number for number, part in enumerate(model.assigner.parts) if not part.is_correction]
    part_scores = apply_in_chunks(lambda chunk: model.score_parts(chunk).log_scores, inputs)
    nearest = [fitted_parts[choice] for choice in part_scores[:, fitted_parts].argmax(dim=1).tolist()]
    like_examples = defaultdict(list)
    for row, number in enumerate(targets):
        like_examples[number, nearest[row]].append(row)
    parts = np.zeros(len(examples), int)
    for (number, towards), rows in like_examples.items():
        target_parts = [part for part in operations.resolve(model.table, number).parts if part in fitted_parts]
        if target_parts:
            towards = target_parts[int(part_scores[rows][:, target_parts].sum(dim=0).argmax())]
        # Borderline images show nothing new about a cluster, and a part for them would take its neighbour's images.
        is_borderline = target_parts and _require_correctable(model).are_typical(model.whitening(inputs[rows]), towards)
        parts[rows] = towards if is_borderline else _add_part(model, number, inputs[rows], towards, closely=False)

    for row in _find_misassigned(model, inputs, targets):
        _add_part(model, targets[row], inputs[row : row + 1], nearest[row], closely=True)
    for row in _find_misassigned(model, inputs, targets):
        source = examples[row].correction.source
        log.warning("%s is too much like an image with another name, and still goes elsewhere", source)

    gains = Counter(targets)
    old_numbers = [example.correction.counted_in for example in examples]
    gains.subtract(number for number in old_numbers if number is not None)
    model.table = model.table.with_added_images(gains).with_flags(targets, curated=True)
    return parts.tolist()


def _require_correctable(model: Model) -> Correctable:
    if not isinstance(model.assigner, Correctable):
        raise BadInput(
            f"this model assigns by {model.settings.method.assigners[0]}, which cannot learn from corrections. That "
            "needs a frozen teacher, embeddings, or method.assignment=experts or carried"
        )
    return model.assigner


def _add_part(model: Model, number: int, inputs: Tensor, towards: int, *, closely: bool) -> int:
    part = _require_correctable(model).add_correction(model.method, model.whitening(inputs), towards, closely=closely)
    cluster = operations.resolve(model.table, number)
    model.table = model.table.with_cluster(replace(cluster, parts=(*cluster.parts, part)))
    return part


def _find_misassigned(model: Model, inputs: Tensor, targets: Sequence[int]) -> list[int]:
    indices = apply_in_chunks(lambda chunk: model(chunk).log_scores, inputs).argmax(dim=1).tolist()
    return [row for row, index in enumerate(indices) if model.table.clusters[index].number != targets[row]]


def _select_unlearned(model: Model, examples: Sequence[Example]) -> list[Example]:
    """Leave out repeats. An image's last correction counts while its part is in a cluster, whatever its name now."""
    last = {digest: entry for receipt in find_receipts(model.history, "correct") for digest, entry in receipt.items()}
    clustered_parts = model.table.index_by_part
    learned = {(digest, name) for digest, (name, part) in last.items() if part in clustered_parts}
    return [example for example in examples if (example.digest, normalise_name(example.correction.name)) not in learned]


def _find_naming_faults(model: Model, corrections: Sequence[Correction]) -> list[str]:
    """Return a fault for each name that cannot be given, and for files that are given two."""
    faults = []
    first_naming: dict[str, tuple[object, str]] = {}
    for correction in corrections:
        try:
            target = model.table.find(correction.name) or normalise_name(_validate_new_name(model, correction.name))
        except BadInput as error:
            faults.append(f"{correction.source}: {error}")
            continue
        if isinstance(correction.image, Path):
            real_path = os.path.realpath(correction.image)
            first_target, first_source = first_naming.setdefault(real_path, (target, correction.source))
            if first_target != target:
                faults.append(f"{correction.source}: {correction.image} has another name in {first_source}")
    return faults


def _read_image(model: Model, entry: Any) -> np.ndarray:
    if isinstance(entry, Path) and model.takes_embeddings:
        raise BadInput("this is a model of embeddings. Add --embeddings FILE.npy, and give a row's index as its path")
    return read_entry(entry, model.shape)


def _find_or_add_cluster(model: Model, name: str) -> Cluster:
    if known := model.table.find(name):
        return known
    new = Cluster(model.table.issued, model.task, (), _validate_new_name(model, name), images=0)
    model.table = model.table.with_cluster(new)
    return new


def _validate_new_name(model: Model, name: str) -> str:
    if operations.NUMBER_LABEL.fullmatch(normalise_name(name)):
        raise BadInput(f"the model has no {name.strip()}. `fbcc model info` lists its clusters")
    return operations.validate_name(name)
