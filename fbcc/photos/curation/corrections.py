"""Reading a user's corrections, and placing their images in the clusters that they name."""

import hashlib
import itertools
import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from fbcc.assigners.curation import Correctable, Regroupable
from fbcc.basics.errors import BadInput
from fbcc.basics.wording import abbreviate_list, format_count
from fbcc.clustering.gaussians import EMPTY_LOG_SCORE
from fbcc.data.entries import read_entry
from fbcc.data.inputs import choose_chunk_size, iter_chunks
from fbcc.model.corrections import find_targets, predict_examples, refit
from fbcc.model.history import find_receipts
from fbcc.model.model import Model
from fbcc.model.scoring import score_clusters
from fbcc.model.table import Cluster, normalise_name
from fbcc.photos.curation import operations
from fbcc.photos.learning import repeated_tasks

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


class ReadCorrection(NamedTuple):
    """A correction whose image has been read."""

    correction: Correction
    input: np.ndarray
    digest: str


class Placed(NamedTuple):
    """What was done with one image, which is enough to take it back."""

    digest: str
    target: int
    earlier_target: int | None
    """The cluster in which an earlier correction had placed it."""
    counted_in: int | None
    """The cluster whose size had included it."""


def correct(model: Model, corrections: Sequence[Correction]) -> Model:
    """Learn all the corrections or none. An image that has been given this name before is not learned again."""
    named = [correction for correction in corrections if normalise_name(correction.name)]
    if not named:
        raise BadInput("no image has a new name to learn from")
    if unnamed := [correction.source for correction in corrections if not normalise_name(correction.name)]:
        count = format_count(len(unnamed), "correction")
        log.warning("Passed over %s without a name: %s", count, abbreviate_list(unnamed))
    examples, faults = read_images(model, named)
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
    place(changed, new)
    receipt = {example.digest: [normalise_name(example.correction.name), None] for example in new}
    added = changed.table.issued - model.table.issued
    detail = f"{format_count(len(new), 'image')}, which made {format_count(added, 'new cluster')}"
    detail += describe_moved_memories(count_moved_memories(recall(model), changed))
    return changed.record_change(model, "correct", detail, receipt)


def read_images(model: Model, corrections: Sequence[Correction]) -> tuple[list[ReadCorrection], list[str]]:
    """Return the examples that can be read, and why the others cannot. Few images' pixels are held at a time."""
    _require_correctable(model)
    examples: list[ReadCorrection] = []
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
            examples += map(ReadCorrection, readable, model.prepare_inputs(np.stack(images)), digests)
    return examples, faults


@torch.no_grad()
def place(model: Model, examples: Sequence[ReadCorrection]) -> list[Placed]:
    """Put the images in their clusters, in `model` itself. A new name makes a cluster."""
    assigner, inputs = _require_correctable(model), np.stack([example.input for example in examples])
    earlier = find_targets(assigner, model.table)
    was_learned = repeated_tasks.find_tasks_of_images(model, repeated_tasks.compute_digests(inputs)) > 0
    uncorrected = _predict_uncorrected(model, inputs)
    placed = {}
    for row, (correction, _, digest) in enumerate(examples):
        by_model = uncorrected[row] if was_learned[row] else None
        counted_in = earlier.get(digest, by_model if correction.counted_in is None else correction.counted_in)
        target = _find_or_add_cluster(model, correction.name).number
        placed[digest] = Placed(digest, target, earlier.get(digest), counted_in)

    digests = [example.digest for example in examples]
    assigner.add_examples(model.method, model.whitening(torch.tensor(inputs, device=model.device)), digests)
    gains = Counter(image.target for image in placed.values())
    gains.subtract(image.counted_in for image in placed.values() if image.counted_in is not None)
    _retarget(model, earlier | {digest: image.target for digest, image in placed.items()}, gains)

    predicted = dict(zip(sorted(earlier | placed), predict_examples(assigner, model.method, model.table), strict=True))
    for correction, _, digest in examples:
        if predicted[digest] != placed[digest].target:
            log.warning("%s is too much like an image with another name, and still goes elsewhere", correction.source)
    return [placed[digest] for digest in digests]


def _predict_uncorrected(model: Model, inputs: np.ndarray) -> list[int]:
    """Return the cluster that each input would get without any example, which is the one that counted it."""
    by_part = torch.cat([model.score_parts(chunk).log_scores for chunk in iter_chunks(inputs, model.device)])
    by_part[:, list(model.assigner.local_parts)] = EMPTY_LOG_SCORE
    return [model.table.clusters[index].number for index in score_clusters(by_part, model.table, ()).argmax(dim=1)]


def take_back(model: Model, images: Sequence[Placed]) -> None:
    """Leave these images as they were before they were placed."""
    targets, gains = find_targets(_require_correctable(model), model.table), Counter[int]()
    numbers = {cluster.number for cluster in model.table.clusters}
    for digest, _, earlier_target, counted_in in (image for image in images if image.digest in targets):
        gains[targets.pop(digest)] -= 1
        gains.update([] if counted_in is None else [counted_in])
        if earlier_target in numbers:
            targets[digest] = earlier_target
    _retarget(model, targets, gains)


def _retarget(model: Model, targets: Mapping[str, int], gains: Mapping[int, int]) -> None:
    table = model.table.with_added_images(gains).with_flags(set(targets.values()), curated=True)
    model.table = refit(_require_correctable(model), model.method, table, targets)


@torch.no_grad()
def recall(model: Model) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the cluster that each entry of the model's memory gets, and its images. Most models have no memory."""
    if not isinstance(model.assigner, Regroupable):
        return None
    by_part, images = model.assigner.score_cells()
    indices = score_clusters(by_part, model.table, model.assigner.local_parts).argmax(dim=1).cpu().numpy()
    return np.array([cluster.number for cluster in model.table.clusters])[indices], images.cpu().numpy()


def count_moved_memories(before: tuple[np.ndarray, np.ndarray] | None, model: Model) -> int | None:
    """Count the remembered images that have changed cluster since `recall` gave `before`."""
    after = recall(model)
    return round(before[1][before[0] != after[0]].sum()) if before and after else None


def describe_moved_memories(count: int | None) -> str:
    if count is None:
        return ""
    images = f"about {format_count(count, 'remembered image')}" if count else "no remembered image"
    return f"; {images} changed cluster"


def _require_correctable(model: Model) -> Correctable:
    if not isinstance(model.assigner, Correctable):
        raise BadInput(
            f"this model assigns by {model.settings.method.assigners[0]}, which cannot learn from corrections. That "
            "needs a frozen teacher, embeddings, or method.assignment=experts or carried"
        )
    return model.assigner


def _select_unlearned(model: Model, examples: Sequence[ReadCorrection]) -> list[ReadCorrection]:
    """Leave out repeats. An image's last correction counts while its cluster lasts, whatever its name now."""
    last = {digest: entry for receipt in find_receipts(model.history, "correct") for digest, entry in receipt.items()}
    targets, parts = find_targets(_require_correctable(model), model.table), model.table.index_by_part
    # Releases before 0.5 kept no example, and noted the part that they made.
    standing = {digest: name for digest, (name, part) in last.items() if digest in targets or part in parts}
    learned = {(digest, normalise_name(name)) for digest, name in standing.items()}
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
