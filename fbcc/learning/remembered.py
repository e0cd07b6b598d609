"""`--remember`: a frozen teacher's features on disk, so that a later command embeds only new images.

They are found by the teacher's weights and an image's pixels. So a file may move, and a changed one is embedded again.
"""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.model.folder import serialise
from fbcc.model.model import Model
from fbcc.networks.frozen import MOST_REMEMBERED_VALUES, fixed_teacher, remembering
from fbcc.storage.workspace import Workspace

log = logging.getLogger(__name__)


@contextmanager
def between_commands(model: Model, workspace: Workspace | None, workers: int) -> Iterator[None]:
    """Does nothing without a `workspace`. What was embedded before an error or an interrupt is kept too."""
    if not workspace:
        yield
        return
    teacher = fixed_teacher(model)
    if teacher is None or workers:
        raise BadInput("--remember needs a model with a frozen teacher, and scale.workers=0")
    workspace.prepare()
    identity = model.settings.teacher.model_dump_json().encode() + serialise(teacher.state_dict())
    folder = workspace.cache / "embedded" / _digest(identity + b"fast" if teacher.fast else identity)
    with storage.reading(workspace.cache), remembering(model):  # The lock keeps `fbcc clean` out.
        teacher.known = dict(earlier := _read(folder))
        try:
            yield
        finally:
            _write({key: features for key, features in teacher.known.items() if key not in earlier}, folder)


def _read(folder: Path) -> dict[bytes, Tensor]:
    """The newest files, until half of the teacher's memory is taken. A damaged one is passed over."""
    known: dict[bytes, Tensor] = {}
    for file in sorted(folder.glob("*.safetensors"), key=lambda file: -file.stat().st_mtime):
        with suppress(OSError):
            if _digest(content := file.read_bytes()) == file.stem:
                stored = safetensors.torch.load(content)
                known.update(zip(map(bytes, stored["images"].numpy()), stored["features"], strict=True))
                if len(known) * stored["features"].shape[1] > MOST_REMEMBERED_VALUES // 2:
                    break
    return known


def _write(new: dict[bytes, Tensor], folder: Path) -> None:
    if not new:
        return
    images = torch.frombuffer(bytearray().join(new), dtype=torch.uint8).view(len(new), -1)
    content = serialise({"images": images, "features": torch.stack(list(new.values()))})
    try:
        storage.write(folder / f"{_digest(content)}.safetensors", content)
    except OSError as error:
        log.warning("The images will be embedded again next time: %s", error)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]
