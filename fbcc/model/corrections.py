"""Learning from a few images and their right names. Each group of them becomes one more part of its cluster."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fbcc.basics.errors import BadInput
from fbcc.data.entries import read_one
from fbcc.data.inputs import in_chunks, scaled
from fbcc.images.remarks import some_of
from fbcc.model import curation
from fbcc.model.model import Model
from fbcc.model.table import Cluster

log = logging.getLogger(__name__)


class Fix(NamedTuple):
    image: Any
    name: str
    """A cluster's name or number, or a new name. An image with none is passed over."""
    place: str
    """Where the user said so."""


def correct(model: Model, fixes: Sequence[Fix]) -> Model:
    named, changed = [fix for fix in fixes if fix.name.strip()], deepcopy(model)
    if not named:
        raise BadInput("no image has a name to learn from")
    if unnamed := [fix.place for fix in fixes if not fix.name.strip()]:
        log.warning("Passed over %d without a name: %s", len(unnamed), some_of(unnamed))
    learn_from(changed, named)
    new = len(changed.table.clusters) - len(model.table.clusters)
    return changed.succeed(model, "correct", f"{len(named):,} image(s), which made {new} new cluster(s)")


@torch.no_grad()
def learn_from(model: Model, fixes: Sequence[Fix]) -> None:
    """Changes `model`, even where it then refuses."""
    inputs, wanted = _read(model, fixes)
    fitted = [number for number, part in enumerate(model.assigner.parts) if not part.is_correction]
    by_part = in_chunks(lambda chunk: model.assigner(model.method, chunk).log_scores, inputs)
    nearest = [fitted[place] for place in by_part[:, fitted].argmax(dim=1).tolist()]
    groups = defaultdict(list)
    for row, number in enumerate(wanted):
        groups[number, nearest[row]].append(row)
    for (number, near), rows in groups.items():
        own = [part for part in curation.resolve(model.table, number).parts if part in fitted] or [near]
        towards = own[int(by_part[rows][:, own].sum(dim=0).argmax())]
        _add_part(model, number, inputs[rows], towards, exactly=False)

    # An image that is unlike the rest of its group gets a part of its own.
    for row in _still_wrong(model, inputs, wanted):
        _add_part(model, wanted[row], inputs[row : row + 1], nearest[row], exactly=True)
    for row in _still_wrong(model, inputs, wanted):
        log.warning("%s is too much like an image with another name, and still goes elsewhere", fixes[row].place)


def _add_part(model: Model, number: int, inputs: Tensor, towards: int, *, exactly: bool) -> None:
    part = model.assigner.add_correction(model.method, inputs, towards, exactly=exactly)
    cluster = curation.resolve(model.table, number)
    model.table = model.table.with_cluster(replace(cluster, parts=(*cluster.parts, part)))


def _still_wrong(model: Model, inputs: Tensor, wanted: Sequence[int]) -> list[int]:
    chosen = in_chunks(lambda chunk: model(chunk).log_scores, inputs).argmax(dim=1).tolist()
    return [row for row, column in enumerate(chosen) if model.table.clusters[column].number != wanted[row]]


def _read(model: Model, fixes: Sequence[Fix]) -> tuple[Tensor, list[int]]:
    """The inputs and their clusters' numbers. New names enter the table. Every fix that cannot be used is named."""
    images, wanted, faults, first_new = [], [], [], model.table.issued
    said: dict[Path, tuple[int, str]] = {}
    for fix in fixes:
        try:
            images.append(_read_one(model, fix.image))
            number = _cluster_for(model, fix.name).number
            wanted.append(number)
            if isinstance(fix.image, Path):
                earlier, place = said.setdefault(Path(os.path.realpath(fix.image)), (number, fix.place))
                if earlier != number:
                    raise BadInput(f"{fix.image} has another name in {place}")
        except BadInput as error:
            faults.append(f"\n  {fix.place}: {error}")
    if faults:
        raise BadInput(f"{len(faults)} correction(s) cannot be used, so none was:{''.join(faults)}")
    for number in range(first_new, model.table.issued):
        model.table = model.table.with_cluster(
            replace(curation.resolve(model.table, number), images=wanted.count(number))
        )
    return scaled(torch.tensor(model.inputs_of(np.stack(images)), device=model.device)), wanted


def _read_one(model: Model, entry: Any) -> np.ndarray:
    if isinstance(entry, Path) and model.takes_embeddings:
        raise BadInput("this is a model of embeddings. Add --embeddings FILE.npy, and give a row's index as its path")
    return read_one(entry, model.shape)


def _cluster_for(model: Model, name: str) -> Cluster:
    if known := model.table.find(name):
        return known
    if name.strip().lower().removeprefix("cluster ").isdecimal():
        return curation.resolve(model.table, name)
    new = Cluster(model.table.issued, model.task, (), curation.checked_name(name))
    model.table = model.table.with_cluster(new)
    return new
