"""What may leave the workspace. Every export, artifact in MLflow and registered model passes through here."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fbcc.model.model import Model

MADE_UP_INPUTS = 16


@torch.no_grad()
def trim_for_prediction(model: Model) -> Model:
    """Return a copy that gives the same answers, with no history, memory, path, or part outside its clusters."""
    trimmed = deepcopy(model).eval()
    trimmed.history = []
    clustered_parts = model.table.index_by_part
    trimmed.assigner.erase([part for part in range(len(model.assigner.parts)) if part not in clustered_parts])
    for buffer in _list_unread_buffers(trimmed):
        buffer.zero_()
    teacher = model.settings.teacher
    if teacher.file:
        without_folder = teacher.model_copy(update={"pretrained": Path(teacher.file).name})
        trimmed.settings = model.settings.model_copy(update={"teacher": without_folder})
    return trimmed


def _list_unread_buffers(model: Model) -> list[Tensor]:
    """List the buffers that neither predicting nor embedding reads. So no method has to say what it remembers.

    A layer with weights keeps its buffers, in case that only some inputs reach it.
    """
    made_up = np.random.RandomState(0).uniform(size=(MADE_UP_INPUTS, *model.method.setup.shape.dimensions))
    inputs = torch.tensor(made_up, dtype=torch.float32, device=model.device)
    with _ReadRecorder() as recorder:
        model.score_parts(inputs)
        model.embed(inputs)
    holders = [
        module for module in model.modules() if module is model.method or not [*module.parameters(recurse=False)]
    ]
    buffers = [buffer for module in holders for buffer in module.buffers(recurse=False)]
    return [buffer for buffer in buffers if buffer.untyped_storage().data_ptr() not in recorder.storages]


class _ReadRecorder(TorchFunctionMode):
    """Notes the storage of every tensor that is passed to any of torch's functions."""

    def __init__(self) -> None:
        super().__init__()
        self.storages: set[int] = set()

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        self._note([*args, *(kwargs or {}).values()])
        return function(*args, **(kwargs or {}))

    def _note(self, values: Sequence[Any]) -> None:
        for value in values:
            if isinstance(value, Tensor):
                self.storages.add(value.untyped_storage().data_ptr())
            elif isinstance(value, list | tuple):
                self._note(value)
