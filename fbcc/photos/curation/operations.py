"""A user's changes to a model. Each returns a new model with the change in its history, and needs no old image."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from numbers import Integral

from fbcc.basics.errors import BadInput
from fbcc.basics.wording import so_many
from fbcc.config.keys import nearest
from fbcc.data.stream import Recurrence
from fbcc.model.history import Change
from fbcc.model.model import Model
from fbcc.model.table import Cluster, ClusterTable, folded, total_images
from fbcc.photos.sorting import UNFAMILIAR

Reference = int | str
"""A cluster's number or its name."""
LONGEST_NAME = 200
BY_NUMBER = re.compile(r"cluster [0-9]+")


def name(model: Model, cluster: Reference, text: str) -> Model:
    """An empty `text` takes the name away."""
    before = resolve(model.table, cluster)
    table = named(model, model.table, {before.number: text})
    return _with_table(model, table, "name", f"{before.label} is now {resolve(table, before.number).label}")


def merge(model: Model, references: Sequence[Reference]) -> Model:
    clusters = _distinct(model.table, references)
    if len(clusters) < 2:
        raise BadInput("merging needs at least two different clusters")
    first, *others = clusters
    return _with_table(model, merged(model.table, first, others), "merge", f"{_labels(others)} into {first.label}")


def drop(model: Model, references: Sequence[Reference]) -> Model:
    """Images that would have chosen these clusters then get their next choice."""
    clusters = _distinct(model.table, references)
    if not 0 < len(clusters) < len(model.table.clusters):
        raise BadInput("name at least one cluster to drop, and leave at least one")
    table = model.table.without([cluster.number for cluster in clusters])
    return _with_table(model, table, "drop", _labels(clusters))


def split(model: Model, reference: Reference, into: int = 2) -> Model:
    """The largest piece keeps the cluster's number and name."""
    cluster, changed = resolve(model.table, reference), deepcopy(model)
    new = divide(changed, cluster, into)
    return changed.succeed(model, "split", f"{cluster.label} gave {_labels(new)}")


def divide(model: Model, cluster: Cluster, into: int) -> list[Cluster]:
    """Changes `model`, and returns its new clusters."""
    if not (isinstance(into, Integral) and into >= 2):
        raise BadInput(f"a cluster is split into at least 2 pieces, not {into!r}")
    most, known = model.assigner.most_pieces(cluster), model.table.clusters
    if most is not None and most < into:
        raise BadInput(
            f"the memory holds only {so_many(most, 'group')} of images for {cluster.label}, "
            f"too few to make {into} pieces. "
            "Correct a few of its images instead, or learn more of them"
        )
    model.adopt(model.assigner.splitting(known, known.index(cluster), into, model.settings.seed))
    new = model.table.clusters[len(known) :]
    model.table = model.table.marked([each.number for each in (cluster, *new)], curated=True)
    return list(new)


def regroup(model: Model, count: int | None = None) -> Model:
    """Group all that was learned afresh. A cluster that the user named, merged, split or corrected stays."""
    if not (count is None or (isinstance(count, Integral) and count >= 1)):
        raise BadInput(f"the number of clusters must be a positive whole number, not {count!r}")
    changed, rule = deepcopy(model), model.rule(Recurrence())
    changed.adopt(changed.assigner.regrouping(model.table.clusters, rule, count, model.settings.seed))
    table = changed.table
    changed.table = table.marked(range(table.issued), counted=count is not None)
    moved = sum(images for *_, images in table.moves)
    before = so_many(len(model.table.clusters), "cluster")
    detail = f"{before} became {len(table.clusters)}, and {so_many(moved, 'image')} moved"
    return changed.succeed(model, "regroup", detail)


def undo(model: Model) -> Model:
    """Take back the last change that still stands. The numbers of clusters that go with it are not given out again."""
    standing = [place for place, change in enumerate(model.history) if not change.undone and change.verb != "undo"]
    last = model.history[standing[-1]] if standing else None
    if not (last and last.before):
        raise BadInput("there is nothing to undo: this is the earliest state that the model still holds")
    earlier = Model.from_record(last.before.record, model.backbone)
    tensors = model.own_tensors() | last.before.tensors
    earlier.load_state_dict({key: tensors[key] for key in earlier.state_dict()})
    earlier.table = replace(earlier.table, issued=model.table.issued)
    earlier.origin = model.origin
    earlier.history = [*model.history, Change.now("undo", f"{last.verb}: {last.detail}")]
    earlier.history[standing[-1]] = replace(last, undone=True, before=None)
    return earlier.move_to(model.device)


def _with_table(model: Model, table: ClusterTable, verb: str, detail: str) -> Model:
    changed = deepcopy(model)
    changed.table = table
    return changed.succeed(model, verb, detail)


def _distinct(table: ClusterTable, references: Sequence[Reference]) -> list[Cluster]:
    return list(dict.fromkeys(resolve(table, reference) for reference in references))


def resolve(table: ClusterTable, reference: Reference) -> Cluster:
    """The cluster that a user means. Digits may be its number or its name, but not one's number and another's name."""
    text = str(reference).strip()
    by_number = next((cluster for cluster in table.clusters if str(cluster.number) == text), None)
    by_name = table.find(reference) if isinstance(reference, str) else None
    if by_number and by_name and by_number != by_name:
        raise BadInput(
            f"{text} is the name of cluster {by_name.number}, and the number of another. "
            f"Write 'cluster {by_name.number}' or 'cluster {text}'"
        )
    if cluster := by_number or by_name:
        return cluster
    hint = nearest(text, [cluster.name for cluster in table.clusters if cluster.name])
    raise BadInput(f"the model has no cluster {reference!r}.{hint} `fbcc model info` lists its clusters")


def named(model: Model, table: ClusterTable, names: Mapping[int, str]) -> ClusterTable:
    """All at once, so that two clusters can swap their names."""
    for number, text in names.items():
        if model.classes and not text.strip():
            raise BadInput("a class must keep a name")
        table = table.with_cluster(replace(resolve(table, number), name=checked_name(text) or None))
    for cluster in (resolve(table, number) for number in names):
        if same := [
            other for other in table.clusters if other != cluster and folded(other.label) == folded(cluster.label)
        ]:
            raise BadInput(
                f"cluster {same[0].number} is already called {same[0].name!r}. If cluster {cluster.number} is of the "
                "same kind, merge the two"
            )
    return table


def merged(table: ClusterTable, first: Cluster, others: Sequence[Cluster]) -> ClusterTable:
    """The first keeps its number, its task, and its name if it has one."""
    group = [first, *others]
    whole = replace(
        first,
        parts=tuple(part for cluster in group for part in cluster.parts),
        name=next((cluster.name for cluster in group if cluster.name), None),
        images=total_images([cluster.images for cluster in group]),
        curated=first.curated or bool(others),
    )
    return table.with_cluster(whole).without([cluster.number for cluster in others])


def checked_name(text: str) -> str:
    if not isinstance(text, str) or len(text) > LONGEST_NAME:
        raise BadInput(f"a name must be text of up to {LONGEST_NAME} characters")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in text.strip()):
        raise BadInput(f"the name {text!r} has a line break or another character that cannot be shown")
    if BY_NUMBER.fullmatch(folded(text)):
        raise BadInput(f"{text.strip()!r} stands for the cluster with that number, so it cannot be given as a name")
    if folded(text) == UNFAMILIAR:
        raise BadInput(
            f"{text.strip()!r} stands for the images that are in no cluster, so it cannot be given as a name"
        )
    return text.strip()


def _labels(clusters: Sequence[Cluster]) -> str:
    return ", ".join(cluster.label for cluster in clusters)
