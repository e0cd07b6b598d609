"""Noticing that the code behind a stored model has been edited so that its weights now mean something else.

Most edits change no answer, and must not lock a user out. So a model keeps its scores for two made-up inputs, and those
are computed again whenever the code is not the same.
"""

from pathlib import Path

import numpy as np
import torch

from fbcc.basics.errors import BadInput
from fbcc.config import code, plugins
from fbcc.model.model import Model
from fbcc.storage.records import Record

MOST_PARTS = 8
TOLERANCE = 0.02
"""Of the scores' size. It allows for another device's rounding."""


def of(model: Model) -> Record:
    return {"code": _code(model), "scores": _scores(model).tolist()}


def require_unchanged(model: Model, stored: Record | None, folder: Path) -> None:
    """Formats 1 and 2 have nothing `stored`."""
    if not (stored and (edited := code.edited(stored["code"], _code(model)))):
        return
    before = np.array(stored["scores"])
    if not np.linalg.norm(_scores(model) - before) <= TOLERANCE * np.linalg.norm(before):
        raise BadInput(
            f"{folder} no longer gives the answers that it gave, because {' and '.join(edited)} changed. "
            "Undo that edit, or train the model again"
        )


def _code(model: Model) -> code.Digests:
    """Prediction needs no loss."""
    used = plugins.find([name for name in model.settings.plugin_names() if not name.startswith("loss ")], "this model")
    return code.digests(used) | {f"the plug-in {plugin}": plugin.version for plugin in used}


@torch.no_grad()
def _scores(model: Model) -> np.ndarray:
    """Of its first parts that have images. They lie in a cluster, so trimming the model leaves them as they are."""
    parts = sorted(model.table.columns_by_part())[:MOST_PARTS]
    if not parts:
        return np.zeros(0)
    made_up = np.random.RandomState(0).uniform(size=(2, *model.method.setup.shape.dimensions))
    was_training = model.training
    scores = model.eval().assigner(model.method, torch.tensor(made_up, dtype=torch.float32, device=model.device))
    model.train(was_training)
    values = scores.log_scores[:, parts].double().cpu().numpy()
    return np.where(np.abs(values) < 1e20, values, 0)  # A part without images scores next to minus infinity.
