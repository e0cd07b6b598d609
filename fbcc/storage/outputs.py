"""Files that a command writes where the user says. It replaces only what it wrote itself, and nobody has changed."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from fbcc import storage
from fbcc.basics.errors import BadInput


def require_safe(paths: Sequence[Path | None], model: Path | None = None, inputs: Sequence[object] = ()) -> None:
    """Refuse places for output before the work that would fill them."""
    outputs = [path for path in paths if path]
    if len(set(map(_resolve, outputs))) < len(outputs):
        raise BadInput(f"two outputs cannot both be written to {outputs[0]}")
    for path in outputs:
        storage.require_writable(path)
        if model and _is_model_file(model, path):
            raise BadInput(f"{path} belongs to the model. Choose another name")
        if storage.is_local(path) and path.exists() and _is_among(inputs, path):
            raise BadInput(f"{path} is an input. Choose another name")
        _require_replaceable(path)


def write(path: Path, content: bytes) -> None:
    """Write an output, and its checksum in a hidden file beside it."""
    old_checksum = _require_replaceable(path)  # Again, because the user may have saved it while the command worked.
    checksum = hashlib.sha256(content).hexdigest()
    storage.write(_to_checksum_path(path), f"{checksum}\n{old_checksum}")  # A kill may leave either content.
    storage.write(path, content)
    storage.write(_to_checksum_path(path), f"{checksum}\n")


def _require_replaceable(path: Path) -> str:
    """Refuse to replace the user's work. Return the checksum of the file, or "" if nothing would be lost."""
    if not path.exists():
        return ""
    if not path.is_file():
        raise BadInput(f"{path} is not an ordinary file. Leave the option out to print to standard output")
    if not path.stat().st_size:
        return ""
    if not _to_checksum_path(path).is_file():
        raise BadInput(f"{path} exists, and may hold your work. Choose another name, or delete it")
    checksum = hashlib.sha256(path.read_bytes()).hexdigest()
    if checksum.encode() not in _to_checksum_path(path).read_bytes():
        raise BadInput(f"{path} has changed since fbcc wrote it. Choose another name, or delete it")
    return checksum


def _to_checksum_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.fbcc")


def _is_model_file(model: Path, path: Path) -> bool:
    """Return whether `path` is the model's folder, or has a name that the model uses within it."""
    if _resolve(path) == _resolve(model):
        return True
    is_reserved = path.name == "model.json" or path.name.startswith(".") or path.suffix == ".safetensors"
    return is_reserved and _resolve(path).parent == _resolve(model)


def _is_among(inputs: Sequence[object], path: Path) -> bool:
    return any(isinstance(source, Path) and source.exists() and source.samefile(path) for source in inputs)


def _resolve(path: Path) -> Path:
    return path.resolve() if storage.is_local(path) else path
