"""`fbcc learn`: adding a task to the model that is saved in a folder, whole or not at all."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.config.keys import Flat
from fbcc.data.cutting import require_enough_images
from fbcc.data.entries import list_entries_in_sources
from fbcc.data.stream import Recurrence
from fbcc.model import folder as model_folder
from fbcc.model.prediction import predict_inputs, predict_just_learned
from fbcc.photos import gallery
from fbcc.photos.learning.learn import LearnRequest, LearnResult, learn
from fbcc.photos.learning.settings import load_named_plugins
from fbcc.storage import outputs
from fbcc.storage.workspace import Workspace

log = logging.getLogger(__name__)

CHECKPOINT_FOLDER = ".learning"
"""The folder, within a model's folder, for the checkpoints of a task that is being added."""


def learn_into_folder(
    folder: Path,
    sources: list[Path],
    clusters: int | Recurrence,
    *,
    preset: str | None,
    overrides: Flat,
    workspace: Workspace,
    gallery_file: Path | None,
    cache_embeddings: bool,
) -> dict[str, Any]:
    """Learn the images in `sources` as the next task of the model in `folder`, or as the first of a new one.

    Return the summary that `fbcc learn --json` prints.
    """
    load_named_plugins(preset, overrides)
    entries = list_entries_in_sources(sources)
    if gallery_file and not isinstance(entries[0], Path):
        raise BadInput("a gallery needs image files, and these are embeddings or arrays")
    new_count = clusters.new if isinstance(clusters, Recurrence) else clusters
    if new_count:
        require_enough_images(len(entries), new_count, sources[0])
    outputs.require_safe([gallery_file], folder, sources)

    request = LearnRequest(
        entries, sources[0], clusters, workspace, preset, overrides, cache_embeddings=cache_embeddings
    )
    with _lock_folder(folder) as has_model:
        previous = model_folder.load(folder) if has_model else None
        result = learn(previous, request, folder / CHECKPOINT_FOLDER)
        if gallery_file:
            outputs.write(gallery_file, _render_gallery(result, sources, folder, gallery_file))
        if not result.repeated_task:
            model_folder.save(result.model, folder)
            storage.remove_tree(folder / CHECKPOINT_FOLDER)
    return {"model": str(folder), **_summarise(result), "run_id": result.run_id}


def _render_gallery(result: LearnResult, sources: list[Path], folder: Path, gallery_file: Path) -> bytes:
    model = result.model
    predict = predict_inputs if result.old_images else predict_just_learned
    files = [result.entries[index] for index in result.readable]
    pictures = list(zip(files, predict(model, result.inputs), strict=True))
    title = f"Task {result.repeated_task or model.task}: {gallery.make_title(sources)}"
    return gallery.render_page(title, pictures, model, folder, gallery_file, were_learned=True)


def _summarise(result: LearnResult) -> dict[str, Any]:
    model = result.model
    totals = {"all_clusters": len(model.table.clusters), "already_learned": bool(result.repeated_task)}
    if result.repeated_task:
        no_changes = {"clusters": [], "sizes": [], "joined": [], "moved": [], "too_rare": 0}
        return {"task": result.repeated_task, **no_changes, **totals}
    new_clusters = model.table.get_task_clusters(model.task)
    arrivals = dict(model.table.arrivals)
    if empty := [str(cluster.number) for cluster in new_clusters if not cluster.images]:
        log.warning("no image chose cluster %s; there may be fewer than %d", ", ".join(empty), len(new_clusters))
    joined = [cluster for cluster in model.table.clusters if cluster.task < model.task and cluster.number in arrivals]
    return {
        "task": model.task,
        "clusters": [cluster.number for cluster in new_clusters],
        "sizes": [cluster.images for cluster in new_clusters],
        **({"classes": [cluster.name for cluster in new_clusters]} if model.classes else {}),
        "joined": [
            {"cluster": cluster.number, "name": cluster.name, "images": arrivals[cluster.number]} for cluster in joined
        ],
        "moved": [{"from": old, "to": new, "images": images} for old, new, images in model.table.moves],
        "too_rare": len(result.inputs) - result.old_images - sum(arrivals.values()),
        **totals,
    }


@contextmanager
def _lock_folder(folder: Path) -> Iterator[bool]:
    """Lock the folder, and yield whether it holds a model. A folder made here is removed if no model comes of it."""
    storage.require_persistent(folder)
    is_new = storage.is_local(folder) and not folder.exists()
    try:
        with storage.lock_for_writing(folder):
            has_model = (folder / model_folder.INDEX).exists()
            if not has_model:
                _require_empty(folder)
            try:
                yield has_model
            finally:
                if not any(folder.glob(f"{CHECKPOINT_FOLDER}/*/checkpoints/task-*")):  # Nothing to resume.
                    storage.remove_tree(folder / CHECKPOINT_FOLDER)
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()


def _require_empty(folder: Path) -> None:
    other_files = model_folder.list_foreign_files(folder)
    if any(model_folder.TENSOR_FILE.fullmatch(path.name) for path in other_files):
        raise BadInput(f"{folder} has a model's weights but no {model_folder.INDEX}. {model_folder.WAY_OUT}")
    if other_files:
        raise BadInput(f"{folder} holds other files and no model. The order is: fbcc learn MODEL IMAGES")
