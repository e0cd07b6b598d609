"""Leaving out of a model what its receiver has no need to know."""

from copy import deepcopy
from pathlib import Path

import torch

from fbcc.model.model import Model


@torch.no_grad()
def trim_for_prediction(model: Model) -> Model:
    """Return a copy that gives the same answers, with no history, kept image, path, or part outside its clusters."""
    trimmed = deepcopy(model)
    trimmed.history = []
    clustered_parts = model.table.index_by_part
    trimmed.assigner.erase([part for part in range(len(model.assigner.parts)) if part not in clustered_parts])
    trimmed.method.erase_memories()
    teacher = model.settings.teacher
    if teacher.file:
        without_folder = teacher.model_copy(update={"pretrained": Path(teacher.file).name})
        trimmed.settings = model.settings.model_copy(update={"teacher": without_folder})
    return trimmed
