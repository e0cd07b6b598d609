"""`fbcc learn`: adding a task to the model in a folder, whole or not at all."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.model import folder as model_folder
from fbcc.model.prediction import predict_inputs, predict_just_learned
from fbcc.photos import gallery
from fbcc.photos.learning.learn import Learned, Lesson, learn
from fbcc.storage import outputs

log = logging.getLogger(__name__)

UNFINISHED = ".learning"
"""In a model folder, the checkpoints of a task that is being added."""


def learn_into(folder: Path, lesson: Lesson, page: Path | None, title: str) -> dict[str, Any]:
    """Returns what `fbcc learn --json` prints. A gallery of the images, under `title`, goes to `page`."""
    with _claimed(folder) as has_model:
        learned = learn(model_folder.load(folder) if has_model else None, lesson, folder / UNFINISHED)
        if page:
            outputs.write(page, _gallery(learned, title, folder, page))
        if not learned.repeats_task:
            model_folder.save(learned.model, folder)
            storage.remove_tree(folder / UNFINISHED)
    return {"model": str(folder), **_summary(learned), "run_id": learned.run_id}


def _gallery(learned: Learned, title: str, folder: Path, page: Path) -> bytes:
    model = learned.model
    predict = predict_inputs if learned.repeats_task else predict_just_learned
    files = [learned.entries[index] for index in learned.readable]
    pictures = list(zip(files, predict(model, learned.inputs), strict=True))
    title = f"Task {learned.repeats_task or model.task}: {title}"
    return gallery.page(title, pictures, model, folder, page, were_learned=True)


def _summary(learned: Learned) -> dict[str, Any]:
    model = learned.model
    if learned.repeats_task:
        nothing = {"clusters": [], "sizes": [], "joined": [], "moved": [], "too_rare": 0}
        return {
            "task": learned.repeats_task,
            **nothing,
            "all_clusters": len(model.table.clusters),
            "already_learned": True,
        }
    new, arrivals = model.table.of_task(model.task), dict(model.table.arrivals)
    if empty := [str(cluster.number) for cluster in new if not cluster.images]:
        log.warning("no image chose cluster %s; there may be fewer than %d", ", ".join(empty), len(new))
    joined = [cluster for cluster in model.table.clusters if cluster.task < model.task and cluster.number in arrivals]
    return {
        "task": model.task,
        "clusters": [cluster.number for cluster in new],
        "sizes": [cluster.images for cluster in new],
        **({"classes": [cluster.name for cluster in new]} if model.classes else {}),
        "joined": [
            {"cluster": cluster.number, "name": cluster.name, "images": arrivals[cluster.number]} for cluster in joined
        ],
        "moved": [{"from": old, "to": new, "images": images} for old, new, images in model.table.moves],
        "too_rare": len(learned.inputs) - sum(arrivals.values()),
        "all_clusters": len(model.table.clusters),
        "already_learned": False,
    }


@contextmanager
def _claimed(folder: Path) -> Iterator[bool]:
    """Whether the folder already holds a model. A folder made here goes again if no model comes of it."""
    storage.require_lasting(folder)
    made = storage.is_local(folder) and not folder.exists()
    try:
        with storage.exclusive(folder):
            has_model = (folder / model_folder.INDEX).exists()
            if not has_model:
                _require_empty(folder)
            try:
                yield has_model
            finally:
                if not any(folder.glob(f"{UNFINISHED}/*/checkpoints/task-*")):  # Nothing to resume.
                    storage.remove_tree(folder / UNFINISHED)
    finally:
        if made:
            with suppress(OSError):
                folder.rmdir()


def _require_empty(folder: Path) -> None:
    others = model_folder.strangers(folder)
    if any(model_folder.TENSOR_FILE.fullmatch(path.name) for path in others):
        raise BadInput(f"{folder} has a model's weights but no {model_folder.INDEX}. {model_folder.WAY_OUT}")
    if others:
        raise BadInput(f"{folder} holds other files and no model. The order is: fbcc learn MODEL IMAGES")
