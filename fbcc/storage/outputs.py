"""Files that a command writes where the user says. A slip of the hand must not cost them a photo or a model."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fbcc.basics.errors import BadInput
from fbcc.storage.files import is_local, require_writable

HEAD = 8192


class Kind(NamedTuple):
    name: str
    mark: bytes
    """A pattern that every such file matches near its start or its end, in every release."""


PREDICTIONS = Kind("a table of predictions", rb"\Apath,task,cluster,confidence")
PARQUET = Kind("a table of predictions", rb"\APAR1.*confidence.*unfamiliar")
GALLERY = Kind("a gallery", rb'content="fbcc gallery"|A dashed outline marks an image')
ONNX = Kind("an exported model", rb"\A.{2,4}\x04fbcc")


def require_safe(
    outputs: Sequence[tuple[Path | None, Kind]], model: Path | None = None, inputs: Sequence[object] = ()
) -> None:
    """Before any work. An output may replace only an empty file, or an earlier output of its kind."""
    wanted = [(path, kind) for path, kind in outputs if path]
    if len({_real(path) for path, _ in wanted}) < len(wanted):
        raise BadInput(f"two outputs cannot both be written to {wanted[0][0]}")
    for path, kind in wanted:
        require_writable(path)
        is_stored = path.name == "model.json" or path.name.startswith(".") or path.suffix == ".safetensors"
        if model and _real(model) in (_real(path), is_stored and _real(path).parent):
            raise BadInput(f"{path} belongs to the model, so {kind.name} cannot be written there")
        if not path.exists():
            continue
        if not path.is_file():
            raise BadInput(f"{path} is not an ordinary file. Leave the option out to print to standard output")
        if is_local(path) and any(isinstance(each, Path) and each.exists() and each.samefile(path) for each in inputs):
            raise BadInput(f"{path} is an input, so {kind.name} cannot be written there")
        with path.open("rb") as file:
            start, _ = file.read(HEAD), file.seek(max(0, path.stat().st_size - HEAD))
            if start and not re.search(kind.mark, start + file.read(), re.DOTALL):
                raise BadInput(f"{path} exists and is not {kind.name} from fbcc. Choose another name, or delete it")


def _real(path: Path) -> Path:
    return path.resolve() if is_local(path) else path
