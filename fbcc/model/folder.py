"""A trained model on disk: `model.json`, its weights, and a small file for each change that can be undone.

Loading it runs no code from the folder.
"""

import hashlib
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import safetensors.torch
from pydantic import ValidationError
from torch import Tensor

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.config import plugins
from fbcc.model.history import Before, Change
from fbcc.model.migrations import models as migrations
from fbcc.model.model import Model

log = logging.getLogger(__name__)

INDEX = "model.json"
PENDING = ".pending"
"""Lists the files that a save may leave unused. Whatever stops it, the next one knows which are its own to delete."""
TENSOR_FILE = re.compile(r"(weights|undo)-[0-9a-f]{12}\.safetensors")
WAY_OUT = "Put back a copy of it, or learn the model again in a new folder"


def serialise(tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    return safetensors.torch.save({name: value.cpu().contiguous() for name, value in tensors.items()}, metadata)


def save(model: Model, folder: Path) -> None:
    """Replacing the index is the only step that changes the model, so an interrupted save leaves the old one.

    The caller has the folder to itself.
    """
    files: dict[str, bytes] = {}

    def add(kind: str, tensors: dict[str, Tensor]) -> str:
        checksum = hashlib.sha256(content := serialise(tensors)).hexdigest()
        files[_file_name(kind, checksum)] = content
        return checksum

    checksum, history = add("weights", model.own_tensors()), []
    for change in model.history:
        before = change.before
        stored = before and {"record": before.record, "sha256": add("undo", before.tensors) if before.tensors else None}
        history.append(change.summary() | {"before": stored})
    model.origin = model.origin or checksum[:12]

    own = {*_listed_in(folder / INDEX), *_listed_in(folder / PENDING), *files}
    storage.write(folder / PENDING, "\n".join(sorted(own)))
    for name, content in files.items():
        storage.write(folder / name, content)
    storage.write_record(
        folder / INDEX, model.to_record() | {"origin": model.origin, "history": history, "sha256": checksum}
    )
    for name in [*(own - files.keys()), PENDING]:
        (folder / name).unlink(missing_ok=True)


def load(folder: Path) -> Model:
    """The plug-ins that it names must have been loaded already, except for losses, which only training needs."""
    _require_index(folder)
    try:
        record, content = _read(folder)
        if hashlib.sha256(content).hexdigest() != record["sha256"]:
            raise BadInput(f"{weights_file(folder, record)} is damaged: it does not match its checksum. {WAY_OUT}")
        plugins.find([name for name in record["plugins"] if not name.startswith("loss ")], folder)
        model = Model.from_record(record)
        model.load_state_dict(migrations.tensors(safetensors.torch.load(content), record["tensors"]))
        model.origin = record["origin"]
        model.history = [Change(**each | {"before": _before(folder, each["before"])}) for each in record["history"]]
    except (OSError, KeyError, TypeError, RuntimeError, ValidationError, safetensors.SafetensorError) as error:
        has_code = plugins.named("student") or plugins.named("method")
        cause = "is damaged, or a plug-in that it uses has changed" if has_code else "is damaged"
        raise BadInput(f"{folder} {cause}: {error}. {WAY_OUT}") from error
    return model


@contextmanager
def held(folder: Path) -> Iterator[Model]:
    """A stored model that no other process can change until the block ends."""
    _require_index(folder)
    with storage.exclusive(folder):
        yield load(folder)


def require_replaceable(folder: Path) -> None:
    """Other programs call their files model.json too."""
    if (index := folder / INDEX).exists() and not re.match(rb'\{\s*"format": \d', index.read_bytes()):
        raise BadInput(f"{index} is not an fbcc model's, so it is not replaced. Choose another folder")


def is_whole(folder: Path) -> bool:
    with suppress(OSError, KeyError, BadInput):
        record, content = _read(folder)
        return bool(hashlib.sha256(content).hexdigest() == record["sha256"])
    return False


def strangers(folder: Path) -> list[Path]:
    """In a folder without an index, the files that no interrupted save accounts for."""
    own = _listed_in(folder / PENDING)
    return [path for path in folder.glob("[!.]*") if path.name not in own]


def weights_file(folder: Path, record: dict[str, Any]) -> Path:
    return folder / _file_name("weights", record["sha256"])


def _require_index(folder: Path) -> None:
    if not (folder / INDEX).is_file():
        raise BadInput(f"{folder} is not a model folder: it has no {INDEX}")


def _read(folder: Path) -> tuple[dict[str, Any], bytes]:
    record = storage.read_record(folder / INDEX, migrations.model, WAY_OUT)
    try:
        return record, weights_file(folder, record).read_bytes()
    except FileNotFoundError:
        if storage.read_record(folder / INDEX, migrations.model) == record:
            raise
        return _read(folder)  # A save replaced the model between the two reads.


def _before(folder: Path, stored: dict[str, Any] | None) -> Before | None:
    """The model itself needs none of these files, so one that is lost only ends the undoing there."""
    if not (stored and stored["sha256"]):
        return Before(stored["record"], {}) if stored else None
    file = folder / _file_name("undo", stored["sha256"])
    try:
        content = file.read_bytes()
    except FileNotFoundError:
        return None
    if hashlib.sha256(content).hexdigest() != stored["sha256"]:
        log.warning("%s is damaged, so that change can no longer be undone. The model itself is whole", file)
        return None
    return Before(stored["record"], safetensors.torch.load(content))


def _listed_in(file: Path) -> set[str]:
    """The tensor files that an index or a pending list names. It reads a damaged index as far as that goes."""
    text = file.read_text(errors="replace") if file.exists() else ""
    checksums = re.findall(r'"sha256": "([0-9a-f]{64})"', text)
    names = {_file_name(kind, checksum) for checksum in checksums for kind in ("weights", "undo")}
    return names | set(filter(TENSOR_FILE.fullmatch, text.split()))


def _file_name(kind: str, checksum: str) -> str:
    return f"{kind}-{checksum[:12]}.safetensors"
