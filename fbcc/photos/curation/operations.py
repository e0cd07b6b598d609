"""A user's changes to a model. Each returns a new model with the change in its history, and needs no old image."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from numbers import Integral

import torch

from fbcc.assigners.base import Part
from fbcc.assigners.curation import Correctable, Reassignment, Regroupable
from fbcc.basics.errors import BadInput
from fbcc.basics.wording import format_count
from fbcc.config.keys import did_you_mean
from fbcc.data.stream import Recurrence
from fbcc.model.corrections import find_targets, refit
from fbcc.model.history import Change
from fbcc.model.model import Model
from fbcc.model.scoring import reduce_parts
from fbcc.model.table import Cluster, ClusterTable, normalise_name, sum_image_counts
from fbcc.photos.prediction.sorting import UNFAMILIAR

Reference = int | str
"""A cluster's number or its name."""
MAX_NAME_LENGTH = 200
NUMBER_LABEL = re.compile(r"cluster [0-9]+")
NO_MEMORY = "only a model with a frozen teacher or of embeddings, in which no network trains, remembers enough for that"


def name(model: Model, cluster: Reference, text: str) -> Model:
    """Name a cluster. An empty `text` takes the name away."""
    before = resolve(model.table, cluster)
    table = rename_clusters(model, {before.number: text})
    return _replace_table(model, table, "name", f"{before.label} is now {resolve(table, before.number).label}")


def merge(model: Model, references: Sequence[Reference]) -> Model:
    clusters = _resolve_distinct(model.table, references)
    if len(clusters) < 2:
        raise BadInput("merging needs at least two different clusters")
    first, *others = clusters
    table = merge_clusters(model.table, first, others)
    return _replace_table(model, table, "merge", f"{_join_labels(others)} into {first.label}")


def drop(model: Model, references: Sequence[Reference]) -> Model:
    """Remove clusters. Images that would have chosen them then get their next choice."""
    clusters = _resolve_distinct(model.table, references)
    if not 0 < len(clusters) < len(model.table.clusters):
        raise BadInput("name at least one cluster to drop, and leave at least one")
    table = model.table.without_clusters([cluster.number for cluster in clusters])
    return _replace_table(model, table, "drop", _join_labels(clusters))


def split(model: Model, reference: Reference, into: int) -> Model:
    """Split a cluster. The largest subcluster keeps its number and name."""
    cluster = resolve(model.table, reference)
    changed = deepcopy(model)
    new = split_in_place(changed, cluster, into)
    receipt = {"pieces": {str(cluster.number): [piece.number for piece in new]}}
    return changed.record_change(model, "split", f"{cluster.label} gave {_join_labels(new)}", receipt)


def split_in_place(model: Model, cluster: Cluster, into: int) -> list[Cluster]:
    """Split a cluster of `model` itself, and return the new clusters."""
    if not (isinstance(into, Integral) and into >= 2):
        raise BadInput(f"a cluster is split into at least 2 pieces, not {into!r}")
    memory = _require_memory(model)
    cell_count = memory.count_cells(cluster)
    if cell_count < into:
        raise BadInput(
            f"the memory holds only {format_count(cell_count, 'group')} of images for {cluster.label}, "
            f"too few to make {into} pieces. "
            "Correct a few of its images instead, or learn more of them"
        )
    known, old_parts = model.table.clusters, list(model.assigner.parts)
    reassignment = memory.split(known, known.index(cluster), into, task=model.task, seed=model.settings.seed)
    _update_table(model, reassignment, old_parts)
    new = model.table.clusters[len(known) :]
    model.table = model.table.with_flags([subcluster.number for subcluster in (cluster, *new)], curated=True)
    _share_out_examples(model, [resolve(model.table, cluster.number), *new])
    return list(new)


@torch.no_grad()
def _share_out_examples(model: Model, pieces: Sequence[Cluster]) -> None:
    """Send each image that the user placed in the first piece to the piece that it is most like."""
    assigner = model.assigner
    if not (isinstance(assigner, Correctable) and assigner.examples):
        return
    parts = [[part for part in piece.parts if part not in assigner.local_parts] for piece in pieces]
    choices = reduce_parts(assigner.score_examples(model.method), parts, torch.amax).argmax(dim=1).tolist()
    targets, gains = find_targets(assigner, model.table), Counter[int]()
    for example, choice in zip(assigner.examples, choices, strict=True):
        if targets.get(example.digest) == pieces[0].number:
            targets[example.digest] = pieces[choice].number
            gains[pieces[choice].number] += 1
            gains[pieces[0].number] -= 1
    model.table = refit(assigner, model.method, model.table.with_added_images(gains), targets)


def regroup(model: Model, count: int | None) -> Model:
    """Cluster all that was learned afresh. A cluster that the user named, merged, split or corrected stays."""
    if not (count is None or (isinstance(count, Integral) and count >= 1)):
        raise BadInput(f"the number of clusters must be a positive whole number, not {count!r}")
    changed = deepcopy(model)
    memory = _require_memory(changed)
    rule = model.make_joining_rule(Recurrence())
    reassignment = memory.regroup(model.table.clusters, rule, count, task=model.task, seed=model.settings.seed)
    _update_table(changed, reassignment, model.assigner.parts)
    table = changed.table
    changed.table = table.with_flags(range(table.issued), counted=count is not None)
    moved = sum(images for *_, images in table.moves)
    before = format_count(len(model.table.clusters), "cluster")
    detail = f"{before} became {len(table.clusters)}, and {format_count(moved, 'image')} moved"
    return changed.record_change(model, "regroup", detail)


def undo(model: Model) -> Model:
    """Take back the last change that still stands. The numbers of clusters that go with it are not given out again."""
    standing = [index for index, change in enumerate(model.history) if not change.undone and change.verb != "undo"]
    last = model.history[standing[-1]] if standing else None
    if not (last and last.before):
        raise BadInput("there is nothing to undo: this is the earliest state that the model still holds")
    earlier = Model.from_record(last.before.record, model.backbone)
    tensors = model.get_stored_tensors() | last.before.tensors
    earlier.load_state_dict({key: tensors[key] for key in earlier.state_dict()})
    earlier.table = replace(earlier.table, issued=model.table.issued)
    earlier.origin = model.origin
    earlier.history = [*model.history, Change.now("undo", f"{last.verb}: {last.detail}")]
    earlier.history[standing[-1]] = replace(last, undone=True, before=None)
    return earlier.move_to(model.device)


def _require_memory(model: Model) -> Regroupable:
    if not isinstance(model.assigner, Regroupable):
        raise BadInput(NO_MEMORY)
    return model.assigner


def _update_table(model: Model, reassignment: Reassignment, old_parts: Sequence[Part]) -> None:
    model.table = model.table.with_destinations(
        reassignment.destinations, model.assigner.parts, model.task, old_parts=old_parts, moves=reassignment.moves
    )


def _replace_table(model: Model, table: ClusterTable, verb: str, detail: str) -> Model:
    changed = deepcopy(model)
    changed.table = table
    return changed.record_change(model, verb, detail)


def _resolve_distinct(table: ClusterTable, references: Sequence[Reference]) -> list[Cluster]:
    return list(dict.fromkeys(resolve(table, reference) for reference in references))


def resolve(table: ClusterTable, reference: Reference) -> Cluster:
    """Return the cluster that a user means. Digits may be its number or name, but must not fit two clusters."""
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
    hint = did_you_mean(text, [cluster.name for cluster in table.clusters if cluster.name])
    raise BadInput(f"the model has no cluster {reference!r}.{hint} `fbcc model info` lists its clusters")


def rename_clusters(model: Model, names: Mapping[int, str]) -> ClusterTable:
    """Return the table with new names, by number. They are given at once, so that two clusters can swap theirs."""
    table = model.table
    for number, text in names.items():
        if model.classes and not normalise_name(text):
            raise BadInput("a class must keep a name")
        table = table.with_cluster(replace(resolve(table, number), name=validate_name(text) or None))
    for cluster in (resolve(table, number) for number in names):
        for other in table.clusters:
            if other != cluster and normalise_name(other.label) == normalise_name(cluster.label):
                raise BadInput(
                    f"cluster {other.number} is already called {other.name!r}. If cluster {cluster.number} is of the "
                    "same kind, merge the two"
                )
    return table


def merge_clusters(table: ClusterTable, first: Cluster, others: Sequence[Cluster]) -> ClusterTable:
    """Return the table with the others merged into `first`, which keeps its number, task and any name."""
    clusters = [first, *others]
    merged = replace(
        first,
        parts=tuple(part for cluster in clusters for part in cluster.parts),
        name=next((cluster.name for cluster in clusters if cluster.name), None),
        images=sum_image_counts([cluster.images for cluster in clusters]),
        curated=first.curated or bool(others),
    )
    return table.with_cluster(merged).without_clusters([cluster.number for cluster in others])


def validate_name(text: str) -> str:
    if not isinstance(text, str) or len(text) > MAX_NAME_LENGTH:
        raise BadInput(f"a name must be text of up to {MAX_NAME_LENGTH} characters")
    name = text.strip() if normalise_name(text) else ""
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise BadInput(f"the name {text!r} has a line break or another character that cannot be shown")
    if NUMBER_LABEL.fullmatch(normalise_name(text)):
        raise BadInput(f"{name!r} stands for the cluster with that number, so it cannot be given as a name")
    if normalise_name(text) == UNFAMILIAR:
        raise BadInput(f"{name!r} stands for the images that are in no cluster, so it cannot be given as a name")
    return name


def _join_labels(clusters: Sequence[Cluster]) -> str:
    return ", ".join(cluster.label for cluster in clusters)
