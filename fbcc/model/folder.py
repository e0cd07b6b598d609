"""A trained model on disk: `model.json`, its weights, any backbone, and a file for each change that can be undone.

Loading it runs no code from the folder.
"""

import hashlib
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import safetensors.torch
from pydantic import ValidationError

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.config import plugins
from fbcc.data.images.shape import Shape
from fbcc.migrations.models import StoredModel, get_origin, upgrade_model
from fbcc.model import behaviour
from fbcc.model.history import Change, UndoState
from fbcc.model.model import Model, read_shape
from fbcc.model.settings import ModelSettings
from fbcc.networks.backbone import Backbone
from fbcc.networks.weights import Tensors, serialise
from fbcc.storage.records import Record

log = logging.getLogger(__name__)

INDEX = "model.json"
PENDING = ".pending"
"""The list of the files that a save may leave unused. Whatever stops it, the next one knows which it may delete."""
KINDS = ("weights", "backbone", "undo")
TENSOR_FILE = re.compile(rf"({'|'.join(KINDS)})-[0-9a-f]{{12}}\.safetensors")
WAY_OUT = "Put back a copy of it, or learn the model again in a new folder"


def save(model: Model, folder: Path, siblings: Iterable[Path] = ()) -> None:
    """Store a model in a folder that the caller has to itself.

    Replacing the index is the only step that changes the model, so an interrupted save leaves the old one.
    If one of the `siblings` has the same backbone, the two share its file on disk.
    """
    files: dict[str, bytes] = {}

    def add(kind: str, tensors: Tensors) -> str:
        content = serialise(tensors)
        checksum = hashlib.sha256(content).hexdigest()
        files[_name_file(kind, checksum)] = content
        return checksum

    def add_undo(before: UndoState) -> Record:
        return {"record": before.record, "sha256": add("undo", before.tensors) if before.tensors else None}

    checksum = add("weights", model.get_stored_tensors())
    model.origin = model.origin or checksum[:12]
    index = model.to_record() | {
        "origin": model.origin,
        "history": [vars(change) | {"before": change.before and add_undo(change.before)} for change in model.history],
        "behaviour": behaviour.to_record(model),
        "backbone": model.backbone and {"sha256": model.backbone.checksum},
        "sha256": checksum,
    }
    backbone_file = name_backbone_file(model.backbone) if model.backbone else None
    needed = {*files, *filter(None, [backbone_file])}
    listed = _list_tensor_files(folder / INDEX) | _list_tensor_files(folder / PENDING) | needed
    storage.write(folder / PENDING, "\n".join(sorted(listed)))
    if model.backbone:
        model.backbone.save(folder / str(backbone_file), (sibling / str(backbone_file) for sibling in siblings))
    for name, content in files.items():
        if not ((folder / name).exists() and (folder / name).read_bytes() == content):
            storage.write(folder / name, content)
    storage.write_record(folder / INDEX, index)
    for name in [*(listed - needed), PENDING]:
        (folder / name).unlink(missing_ok=True)


def load(folder: Path) -> Model:
    """Open a stored model. Its plug-ins must have been loaded, except for losses, which only training needs."""
    _require_index(folder)
    try:
        index, contents = _read(folder)
        entries = index.get("history", [])
        history = [Change(**entry | {"before": _read_before(folder, entry["before"])}) for entry in entries]
        tensors = {kind: safetensors.torch.load(content) for kind, content in contents.items()}
        stored = StoredModel(index, tensors["weights"], tensors.get("backbone", {}), history)
        stored = upgrade_model(stored, index["format"])
        plugins.find([name for name in stored.record["plugins"] if not name.startswith("loss ")], folder)
        model = _build(stored)
        behaviour.require_unchanged(model, index.get("behaviour"), folder)
        return model
    except (OSError, KeyError, TypeError, RuntimeError, ValidationError, safetensors.SafetensorError) as error:
        has_code = plugins.get_definitions("student") or plugins.get_definitions("method")
        cause = "is damaged, or a plug-in that it uses has changed" if has_code else "is damaged"
        raise BadInput(f"{folder} {cause}: {error}. {WAY_OUT}") from error


@contextmanager
def load_locked(folder: Path) -> Iterator[Model]:
    """Open a stored model, which no other process can change until the block ends."""
    _require_index(folder)
    with storage.lock_for_writing(folder):
        yield load(folder)


def require_replaceable(folder: Path, model: Model, *, overwrite: bool) -> None:
    """Refuse a folder that holds anything but an earlier state of `model`, or with `overwrite`, any fbcc model."""
    file = folder / INDEX
    if not file.exists():
        return
    if not re.match(rb'\{\s*"format": \d', file.read_bytes()):  # Other programs use that name too.
        raise BadInput(f"{file} is not an fbcc model's, so it is not replaced. Choose another folder")
    if overwrite:
        return
    index = _read_index(folder)
    way_out = "Choose another folder, or pass overwrite=True to replace it"
    if get_origin(index) != model.origin:
        raise BadInput(f"{folder} holds another model. {way_out}")
    changes = [(change.id, change.time) for change in model.history]
    for place, entry in enumerate(index.get("history", [])):
        if changes[place : place + 1] != [(entry.get("id"), entry["time"])]:
            missing = f"{entry['verb']}: {entry['detail']}"
            raise BadInput(f"{folder} has a change that this copy lacks ({missing}). {way_out}")


def name_backbone_file(backbone: Backbone) -> str:
    return _name_file("backbone", backbone.checksum)


def read_weights_checksum(folder: Path) -> str:
    return _read_index(folder)["sha256"]


def is_whole(folder: Path) -> bool:
    with suppress(OSError, KeyError, BadInput):
        return bool(_read(folder))
    return False


def list_foreign_files(folder: Path) -> list[Path]:
    """List the files that no interrupted save accounts for, in a folder without an index."""
    pending = _list_tensor_files(folder / PENDING)
    return [path for path in folder.glob("[!.]*") if path.name not in pending]


def _build(stored: StoredModel) -> Model:
    settings, shape = ModelSettings.model_validate(stored.record["settings"]), read_shape(stored.record)
    backbone = None
    if settings.has_backbone and isinstance(shape, Shape):
        backbone = Backbone.untrained(settings.teacher, shape.channels, shape.size, settings.seed)
        backbone.network.load_state_dict(stored.backbone)
    model = Model.from_record(stored.record, backbone, settings)
    model.load_state_dict(stored.tensors)
    model.origin, model.history = stored.record["origin"], stored.history
    return model


def _require_index(folder: Path) -> None:
    if not (folder / INDEX).is_file():
        raise BadInput(f"{folder} is not a model folder: it has no {INDEX}")


def _read(folder: Path) -> tuple[Record, dict[str, bytes]]:
    """Read the index, and the checked contents of the weights and any backbone."""
    index = _read_index(folder)
    checksums = {"weights": index["sha256"]}
    if index.get("backbone"):
        checksums["backbone"] = index["backbone"]["sha256"]
    files = {kind: folder / _name_file(kind, checksum) for kind, checksum in checksums.items()}
    try:
        contents = {kind: file.read_bytes() for kind, file in files.items()}
    except FileNotFoundError:
        if _read_index(folder) == index:
            raise
        return _read(folder)  # A save replaced the model between the reads.
    for kind, content in contents.items():
        if hashlib.sha256(content).hexdigest() != checksums[kind]:
            raise BadInput(f"{files[kind]} is damaged: it does not match its checksum. {WAY_OUT}")
    return index, contents


def _read_index(folder: Path) -> Record:
    return storage.read_record(folder / INDEX, lambda record, version: record | {"format": version}, WAY_OUT)


def _read_before(folder: Path, stored: Record | None) -> UndoState | None:
    """Read what undoes a change. The model itself does not need it, so a lost file only ends the undoing there."""
    if not stored:
        return None
    if not stored["sha256"]:
        return UndoState(stored["record"], {})
    file = folder / _name_file("undo", stored["sha256"])
    try:
        content = file.read_bytes()
    except FileNotFoundError:
        return None
    if hashlib.sha256(content).hexdigest() != stored["sha256"]:
        log.warning("%s is damaged, so that change can no longer be undone. The model itself is whole", file)
        return None
    return UndoState(stored["record"], safetensors.torch.load(content))


def _list_tensor_files(file: Path) -> set[str]:
    """List the tensor files that an index or a pending list names. A damaged index is read as far as it goes."""
    text = file.read_text(errors="replace") if file.exists() else ""
    checksums = re.findall(r'"sha256": "([0-9a-f]{64})"', text)
    names = {_name_file(kind, checksum) for checksum in checksums for kind in KINDS}
    return names | set(filter(TENSOR_FILE.fullmatch, text.split()))


def _name_file(kind: str, checksum: str) -> str:
    return f"{kind}-{checksum[:12]}.safetensors"
