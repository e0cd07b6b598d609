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

MAX_PARTS = 8
TOLERANCE = 0.02
"""The change that is allowed, as a share of the scores' norm. It allows for another device's rounding."""


def to_record(model: Model) -> Record:
    """Return what `require_unchanged` needs: digests of the code, and the scores that it gives."""
    return {"code": _digest_code(model), "scores": _score_made_up_inputs(model).tolist()}


def require_unchanged(model: Model, stored: Record | None, folder: Path) -> None:
    """Refuse a model whose scores an edit of the code has changed. Formats 1 and 2 have nothing `stored`."""
    if not stored:
        return
    edited = code.find_edited(stored["code"], _digest_code(model))
    if not edited:
        return
    before = np.array(stored["scores"])
    if not np.linalg.norm(_score_made_up_inputs(model) - before) <= TOLERANCE * np.linalg.norm(before):
        raise BadInput(
            f"{folder} no longer gives the answers that it gave, because {' and '.join(edited)} changed. "
            "Undo that edit, or train the model again"
        )


def _digest_code(model: Model) -> code.Digests:
    """Return digests of the code that predicts, which includes no loss."""
    used = plugins.find([name for name in model.settings.plugin_names() if not name.startswith("loss ")], "this model")
    return code.compute_digests(used) | {f"the plug-in {plugin}": plugin.version for plugin in used}


@torch.no_grad()
def _score_made_up_inputs(model: Model) -> np.ndarray:
    """Return the scores of the first parts that are in a cluster. Trimming the model leaves those as they are."""
    parts = sorted(model.table.index_by_part)[:MAX_PARTS]
    if not parts:
        return np.zeros(0)
    made_up = np.random.RandomState(0).uniform(size=(2, *model.method.setup.shape.dimensions))
    was_training = model.training
    scores = model.eval().score_parts(torch.tensor(made_up, dtype=torch.float32, device=model.device))
    model.train(was_training)
    values = scores.log_scores[:, parts].double().cpu().numpy()
    return np.where(np.abs(values) < 1e20, values, 0)  # A part without images scores next to minus infinity.
