"""A trained model on disk: `model.json` and one safetensors file. Loading it runs no code from the folder."""

import hashlib
from pathlib import Path
from typing import Any

import safetensors.torch

from fbcc import settings, storage
from fbcc.data.files import Shape
from fbcc.errors import BadInput
from fbcc.methods.base import Method
from fbcc.training.checkpoints import serialise
from fbcc.training.recipe import Recipe

INDEX = "model.json"


def save(method: Method, recipe: Recipe, folder: Path) -> None:
    """Replacing the index is the only step that changes the model, so an interrupted save leaves the old one."""
    content = serialise(method.state_dict())
    checksum = hashlib.sha256(content).hexdigest()
    weights = _weights_file(folder, checksum)
    storage.write(weights, content)
    record = {
        "recipe": recipe.model_dump(mode="json", include=set(Recipe.model_fields)),
        "shape": method.shape._asdict(),
        "clusters": method.clusters,
        "classes": method.classes,
        "sha256": checksum,
    }
    storage.write_record(folder / INDEX, record)
    for old in folder.glob("weights-*.safetensors"):
        if old.name != weights.name:
            old.unlink()


def load(folder: Path) -> tuple[Method, Recipe]:
    if not (folder / INDEX).is_file():
        raise BadInput(f"{folder} is not a model folder: it has no {INDEX}")
    try:
        record, content = _read(folder)
        if hashlib.sha256(content).hexdigest() != record["sha256"]:
            raise BadInput(f"{folder} is damaged: its weights do not match their checksum")
        recipe = settings.validate(Recipe, settings.flatten(record["recipe"]))
        method = recipe.build(Shape(**record["shape"]), record["clusters"])
        method.classes = [str(name) for name in record.get("classes", ())]
        method.load_state_dict(safetensors.torch.load(content))
    except (OSError, KeyError, TypeError, RuntimeError, safetensors.SafetensorError) as error:
        raise BadInput(f"{folder} is damaged: {error}") from error
    return method.eval(), recipe


def _read(folder: Path) -> tuple[dict[str, Any], bytes]:
    record = storage.read_record(folder / INDEX)
    try:
        return record, _weights_file(folder, record["sha256"]).read_bytes()
    except FileNotFoundError:
        if storage.read_record(folder / INDEX) == record:
            raise
        return _read(folder)  # A save replaced the model between the two reads.


def _weights_file(folder: Path, checksum: str) -> Path:
    return folder / f"weights-{checksum[:12]}.safetensors"
