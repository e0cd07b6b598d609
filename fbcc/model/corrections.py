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

from fbcc.assigners.base import Assigner
from fbcc.assigners.split import embedded
from fbcc.basics.errors import BadInput
from fbcc.data.entries import one_image
from fbcc.model import curation
from fbcc.model.model import Model
from fbcc.model.table import Cluster
from fbcc.networks.frozen import remembering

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
        log.warning(
            "Passed over %d without a name: %s", len(unnamed), ", ".join(unnamed[:10]) + ", ..." * bool(unnamed[10:])
        )
    learn_from(changed, named)
    new = len(changed.table.clusters) - len(model.table.clusters)
    return changed.succeed(model, "correct", f"{len(named):,} image(s), which made {new} new cluster(s)")


@torch.no_grad()
def learn_from(model: Model, fixes: Sequence[Fix]) -> None:
    """Changes `model`, even where it then refuses."""
    if type(model.assigner).correct is Assigner.correct:
        raise BadInput(
            f"this model assigns by {model.settings.method.assigners[0]}, which cannot learn from corrections. That "
            "needs a frozen teacher, embeddings, or method.assignment=experts or carried"
        )
    images, wanted = _read(model, fixes)
    with remembering(model):
        by_part = embedded(lambda chunk: model.assigner(model.method, chunk).log_scores, images)
        by_part = by_part[:, : sum(model.method.clusters)]
        nearest, groups = by_part.argmax(dim=1).tolist(), defaultdict(list)
        for row, number in enumerate(wanted):
            groups[number, nearest[row]].append(row)
        for (number, near), rows in groups.items():
            own = [part for part in curation.resolve(model.table, number).parts if part >= 0] or [near]
            _add_part(model, number, images[rows], own[int(by_part[rows][:, own].sum(dim=0).argmax())], exactly=False)

        # An image that is unlike the rest of its group gets a part of its own.
        for row in _still_wrong(model, images, wanted):
            _add_part(model, wanted[row], images[row : row + 1], nearest[row], exactly=True)
        for row in _still_wrong(model, images, wanted):
            log.warning("%s is too much like an image with another name, and still goes elsewhere", fixes[row].place)


def _add_part(model: Model, number: int, images: Tensor, towards: int, exactly: bool) -> None:
    model.assigner.make_room_for_corrections(1)
    model.assigner.correct(model.method, images, towards, exactly)
    cluster = curation.resolve(model.table, number)
    model.table = model.table.with_cluster(replace(cluster, parts=(*cluster.parts, -model.assigner.corrections)))


def _still_wrong(model: Model, images: Tensor, wanted: Sequence[int]) -> list[int]:
    chosen = embedded(lambda chunk: model(chunk).log_scores, images).argmax(dim=1).tolist()
    return [row for row, column in enumerate(chosen) if model.table.clusters[column].number != wanted[row]]


def _read(model: Model, fixes: Sequence[Fix]) -> tuple[Tensor, list[int]]:
    """The images and their clusters' numbers. New names enter the table. Every fix that cannot be used is named."""
    images, wanted, faults, first_new = [], [], [], model.table.issued
    said: dict[Path, tuple[int, str]] = {}
    for fix in fixes:
        try:
            images.append(_pixels(model, fix.image))
            wanted.append(number := _cluster_for(model, fix.name).number)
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
    return torch.tensor(np.stack(images), device=model.device) / 255, wanted


def _pixels(model: Model, entry: Any) -> np.ndarray:
    if isinstance(entry, Path) and model.shape.embedded:
        raise BadInput("this is a model of embeddings. Add --embeddings FILE.npy, and give a row's index as its path")
    return one_image(entry, model.shape)


def _cluster_for(model: Model, name: str) -> Cluster:
    if known := model.table.find(name):
        return known
    if name.strip().lower().removeprefix("cluster ").isdecimal():
        return curation.resolve(model.table, name)
    new = Cluster(model.table.issued, model.task, (), curation.checked_name(name))
    model.table = model.table.with_cluster(new)
    return new
