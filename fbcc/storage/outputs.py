"""Files that a command writes where the user says. A slip of the hand must not cost them a photo or a model."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fbcc.basics.errors import BadInput
from fbcc.storage.files import is_local, require_writable

EDGE_BYTES = 8192
"""How much of an existing file's start, and of its end, is read to tell its kind."""


class Kind(NamedTuple):
    name: str
    mark: bytes
    """A pattern that every such file matches near its start or its end, whichever release wrote it."""


PREDICTIONS = Kind("a table of predictions", rb"\Apath,task,cluster,confidence")
PARQUET = Kind("a table of predictions", rb"\APAR1.*confidence.*unfamiliar")
GALLERY = Kind("a gallery", rb'content="fbcc gallery"|A dashed outline marks an image')
ONNX = Kind("an exported model", rb"\A.{2,4}\x04fbcc")


def require_safe(
    outputs: Sequence[tuple[Path | None, Kind]], model: Path | None = None, inputs: Sequence[object] = ()
) -> None:
    """Refuse an output that would replace anything but an empty file, or an earlier output of its kind."""
    wanted = [(path, kind) for path, kind in outputs if path]
    if len({_resolved(path) for path, _ in wanted}) < len(wanted):
        raise BadInput(f"two outputs cannot both be written to {wanted[0][0]}")
    for path, kind in wanted:
        require_writable(path)
        if model and _belongs_to(model, path):
            raise BadInput(f"{path} belongs to the model, so {kind.name} cannot be written there")
        if not path.exists():
            continue
        if not path.is_file():
            raise BadInput(f"{path} is not an ordinary file. Leave the option out to print to standard output")
        if is_local(path) and _is_among(inputs, path):
            raise BadInput(f"{path} is an input, so {kind.name} cannot be written there")
        if path.stat().st_size and not _is_of_kind(kind, path):
            raise BadInput(f"{path} exists and is not {kind.name} from fbcc. Choose another name, or delete it")


def _belongs_to(model: Path, path: Path) -> bool:
    """Whether `path` is the model's folder, or has a name that the model uses within it."""
    if _resolved(path) == _resolved(model):
        return True
    is_reserved = path.name == "model.json" or path.name.startswith(".") or path.suffix == ".safetensors"
    return is_reserved and _resolved(path).parent == _resolved(model)


def _is_among(inputs: Sequence[object], path: Path) -> bool:
    return any(isinstance(source, Path) and source.exists() and source.samefile(path) for source in inputs)


def _is_of_kind(kind: Kind, path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(EDGE_BYTES)
        file.seek(max(0, path.stat().st_size - EDGE_BYTES))
        end = file.read()
    return re.search(kind.mark, start + end, re.DOTALL) is not None


def _resolved(path: Path) -> Path:
    return path.resolve() if is_local(path) else path
