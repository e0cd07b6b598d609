"""A user's changes to a model. Each returns a new model with the change in its history, and needs no old image."""

import numbers
import re
import unicodedata
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace

from fbcc.basics.errors import BadInput
from fbcc.config.keys import nearest
from fbcc.model.history import Change
from fbcc.model.model import Model
from fbcc.model.table import Cluster, ClusterTable, folded

Reference = int | str
"""A cluster's number or its name."""
LONGEST_NAME = 200


def name(model: Model, cluster: Reference, text: str) -> Model:
    """An empty `text` takes the name away."""
    found, changed = resolve(model.table, cluster), deepcopy(model)
    changed.table = named(model, model.table, {found.number: text})
    return changed.succeed(model, "name", f"{found.label} is now {resolve(changed.table, found.number).label}")


def merge(model: Model, clusters: Sequence[Reference]) -> Model:
    if len(found := dict.fromkeys(resolve(model.table, each) for each in clusters)) < 2:
        raise BadInput("merging needs at least two different clusters")
    (first, *others), changed = found, deepcopy(model)
    changed.table = merged(model.table, first, others)
    return changed.succeed(model, "merge", f"{_labels(others)} into {first.label}")


def drop(model: Model, clusters: Sequence[Reference]) -> Model:
    """Images that would have chosen these then get their next choice."""
    found, changed = list(dict.fromkeys(resolve(model.table, each) for each in clusters)), deepcopy(model)
    if not 0 < len(found) < len(model.table.clusters):
        raise BadInput("name at least one cluster to drop, and leave at least one")
    changed.table = model.table.without([each.number for each in found])
    return changed.succeed(model, "drop", _labels(found))


def undo(model: Model) -> Model:
    """Takes back the last change that still stands. The numbers of clusters that go with it are not given out again."""
    standing = [place for place, each in enumerate(model.history) if not each.undone and each.verb != "undo"]
    if not standing or not (before := (last := model.history[standing[-1]]).before):
        raise BadInput("there is nothing to undo: this is the earliest state that the model still holds")
    earlier, tensors = Model.from_record(before.record), model.own_tensors() | before.tensors
    earlier.load_state_dict({key: tensors[key] for key in earlier.state_dict()})
    earlier.table = replace(earlier.table, issued=model.table.issued)
    earlier.origin, earlier.history = model.origin, [*model.history, Change.now("undo", f"{last.verb}: {last.detail}")]
    earlier.history[standing[-1]] = replace(last, undone=True, before=None)
    return earlier.move_to(model.device)


def resolve(table: ClusterTable, reference: Reference) -> Cluster:
    """Digits mean a number, or else a name."""
    text = str(reference).strip()
    is_number = isinstance(reference, numbers.Integral) or text.isdecimal()
    by_number = [each for each in table.clusters if is_number and each.number == int(reference)]
    if found := next(iter(by_number), None) or (isinstance(reference, str) and table.find(text)):
        return found
    hint = nearest(text, [each.name for each in table.clusters if each.name])
    raise BadInput(f"the model has no cluster {reference!r}.{hint} `fbcc model info` lists its clusters")


def named(model: Model, table: ClusterTable, names: Mapping[int, str]) -> ClusterTable:
    """All at once, so that two clusters can swap their names."""
    for number, text in names.items():
        if model.classes and not text.strip():
            raise BadInput("a class must keep a name")
        table = table.with_cluster(replace(resolve(table, number), name=checked_name(text) or None))
    for cluster in (resolve(table, number) for number in names):
        if same := [each for each in table.clusters if each != cluster and folded(each.label) == folded(cluster.label)]:
            raise BadInput(
                f"cluster {same[0].number} is already called {same[0].name!r}. If cluster {cluster.number} is of the "
                "same kind, merge the two"
            )
    return table


def merged(table: ClusterTable, first: Cluster, others: Sequence[Cluster]) -> ClusterTable:
    """The first keeps its number, its task, and its name if it has one."""
    group = [first, *others]
    sizes = [each.images for each in group if each.images is not None]
    whole = replace(
        first,
        parts=tuple(part for each in group for part in each.parts),
        name=next((each.name for each in group if each.name), None),
        images=sum(sizes) if len(sizes) == len(group) else None,
        merged=first.merged or bool(others),
    )
    return table.with_cluster(whole).without([each.number for each in others])


def checked_name(text: str) -> str:
    if not isinstance(text, str) or len(text) > LONGEST_NAME:
        raise BadInput(f"a name must be text of up to {LONGEST_NAME} characters")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in text.strip()):
        raise BadInput(f"the name {text!r} has a line break or another character that cannot be shown")
    if re.fullmatch(r"cluster \d+", folded(text)):
        raise BadInput(f"{text.strip()!r} stands for the cluster with that number, so it cannot be given as a name")
    return text.strip()


def _labels(clusters: Sequence[Cluster]) -> str:
    return ", ".join(each.label for each in clusters)
