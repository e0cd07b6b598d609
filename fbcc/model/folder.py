"""A trained model on disk: `model.json` and one safetensors file. Loading it runs no code from the folder."""

import hashlib
from pathlib import Path
from typing import Any

import safetensors.torch
from pydantic import ValidationError
from torch import Tensor

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.config import plugins
from fbcc.data.files import Shape
from fbcc.model import migrations
from fbcc.model.model import Model
from fbcc.model.settings import ModelSettings
from fbcc.model.table import ClusterTable

INDEX = "model.json"


def serialise(tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    return safetensors.torch.save({name: value.cpu().contiguous() for name, value in tensors.items()}, metadata)


def save(model: Model, folder: Path) -> None:
    """Replacing the index is the only step that changes the model, so an interrupted save leaves the old one."""
    content = serialise(model.own_tensors())
    checksum = hashlib.sha256(content).hexdigest()
    weights = _weights_file(folder, checksum)
    storage.write(weights, content)
    record = {
        "settings": model.settings.model_dump(mode="json", include=set(ModelSettings.model_fields)),
        "plugins": model.settings.plugin_names(),
        "shape": model.shape._asdict(),
        "tasks": model.method.clusters,
        "table": model.table.to_record(),
        "sha256": checksum,
    }
    storage.write_record(folder / INDEX, record)
    for old in folder.glob("weights-*.safetensors"):
        if old.name != weights.name:
            old.unlink()


def load(folder: Path) -> Model:
    """The plug-ins that it names must have been loaded already, except for losses, which only training needs."""
    if not (folder / INDEX).is_file():
        raise BadInput(f"{folder} is not a model folder: it has no {INDEX}")
    try:
        record, content = _read(folder)
        if hashlib.sha256(content).hexdigest() != record["sha256"]:
            raise BadInput(f"{folder} is damaged: its weights do not match their checksum")
        plugins.find([name for name in record["plugins"] if not name.startswith("loss ")], folder)
        model = Model(ModelSettings.model_validate(record["settings"]), Shape(**record["shape"]), record["tasks"])
        model.table = ClusterTable.from_record(record["table"])
        model.end_task().load_state_dict(migrations.tensors(safetensors.torch.load(content), record["tensors"]))
    except (OSError, KeyError, TypeError, RuntimeError, ValidationError, safetensors.SafetensorError) as error:
        cause = (
            "is damaged, or a plug-in that it uses has changed"
            if plugins.named("student") or plugins.named("method")
            else "is damaged"
        )
        raise BadInput(f"{folder} {cause}: {error}") from error
    return model.eval()


def _read(folder: Path) -> tuple[dict[str, Any], bytes]:
    record = storage.read_record(folder / INDEX, migrations.model)
    try:
        return record, _weights_file(folder, record["sha256"]).read_bytes()
    except FileNotFoundError:
        if storage.read_record(folder / INDEX, migrations.model) == record:
            raise
        return _read(folder)  # A save replaced the model between the two reads.


def _weights_file(folder: Path, checksum: str) -> Path:
    return folder / f"weights-{checksum[:12]}.safetensors"
