"""Model folders of earlier formats."""

from dataclasses import replace
from typing import NamedTuple

from fbcc.migrations import states
from fbcc.model.history import Change, UndoState, copy_altered_tensors
from fbcc.networks.weights import Tensors
from fbcc.storage.records import Record


class StoredModel(NamedTuple):
    """The contents of a model folder."""

    record: Record
    tensors: Tensors
    backbone: Tensors
    history: list[Change]


def upgrade_model(stored: StoredModel, version: int) -> StoredModel:
    if version == 1:
        stored = _from_format_1(stored)
    if version <= 2:
        stored = _from_format_2(stored)
    for record in (stored.record, *(change.before.record for change in stored.history if change.before)):
        if record["settings"]["method"].get("name") == "temi":  # Its heads had no bottleneck before release 0.5.
            record["settings"]["method"].setdefault("bottleneck", None)
    return stored


def get_origin(index: Record) -> str:
    """Return a model's origin. Format 1 stored none, and is known by the digest of its weights."""
    return index.get("origin") or index["sha256"][:12]


def _from_format_1(stored: StoredModel) -> StoredModel:
    old, settings = stored.record, stored.record["recipe"]
    teacher, method = settings["teacher"], settings["method"]
    if method.get("name", "fbcc") == "fbcc" and teacher["pretrained"] and not teacher["fine_tune"]:
        settings = settings | {"method": {"name": "frozen"}}
    record = {
        "settings": settings,
        "plugins": [],
        "shape": old["shape"],
        "framing": {"colours": "raw"},
        "origin": get_origin(old),
        **states.structure_from_format_1(old["clusters"], old.get("classes", [])),
    }
    return stored._replace(record=record, tensors=states.tensors_from_format_1(stored.tensors))


def _from_format_2(stored: StoredModel) -> StoredModel:
    """Convert a model and its history. A change keeps only the tensors that it altered, so each state is rebuilt."""
    record, tensors = _convert_state(stored.record, stored.tensors)
    history = [replace(change, before=None) for change in stored.history]
    old_tensors, later_tensors = stored.tensors, tensors
    for index, change in reversed(list(enumerate(stored.history))):
        if change.undone or change.verb == "undo":
            continue
        if not change.before:
            break  # Undoing ends here.
        old_tensors = old_tensors | change.before.tensors
        earlier_record, earlier_tensors = _convert_state(change.before.record, old_tensors)
        altered = copy_altered_tensors(earlier_tensors, later_tensors)
        history[index] = replace(change, before=UndoState(earlier_record, altered))
        later_tensors = earlier_tensors
    return StoredModel(record, tensors, states.backbone_from_format_2(stored.tensors), history)


def _convert_state(record: Record, tensors: Tensors) -> tuple[Record, Tensors]:
    structure, tensors = states.from_format_2(record, tensors)
    shape = record["shape"] | {"framing": record["framing"]}
    if shape["size"] == 1:  # An embedding was an image of one pixel.
        shape = {"width": shape["channels"]}
    kept = {key: record[key] for key in ("settings", "plugins", "origin") if key in record}
    method = record["settings"]["method"]
    if method.get("name", "fbcc") == "fbcc" and not method["weights"]["distillation"]:  # No student was frozen then.
        kept["settings"] = record["settings"] | {"method": method | {"anchors": False}}
    return kept | {"shape": shape} | structure, tensors
