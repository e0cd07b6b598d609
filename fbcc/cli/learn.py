"""`fbcc learn`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.cli.console import Output, table
from fbcc.config.keys import Flat
from fbcc.data import embeddings
from fbcc.data.batches import chunks
from fbcc.data.entries import listed_together
from fbcc.data.stream import Open, require_enough_images
from fbcc.images.remarks import some_of
from fbcc.learning import learn as learning
from fbcc.learning import remembered
from fbcc.learning import settings as revising
from fbcc.model import folder as model_folder
from fbcc.model import prediction
from fbcc.model.model import Model
from fbcc.pages import gallery
from fbcc.storage import outputs
from fbcc.storage.workspace import Workspace

log = logging.getLogger(__name__)


def run(
    folder: Path,
    sources: list[Path],
    wanted: str | None,
    new_kinds: int | None,
    preset: str | None,
    overrides: Flat,
    page: Path | None,
    workspace: Workspace,
    remember: bool,
    output: Output,
) -> None:
    source = sources[0]
    clusters = int(wanted) if wanted and wanted.isdecimal() else None
    if wanted not in (None, "auto") and not clusters:
        raise BadInput(f"--clusters must be a positive whole number or auto, not {wanted!r}")
    if clusters and new_kinds is not None:
        raise BadInput("give --clusters K if all kinds are new, or --new K if some may be known, but not both")
    if page and embeddings.is_file(source):
        raise BadInput("a gallery needs images, and these are embeddings")
    entries = listed_together(sources)
    if count := clusters or new_kinds:
        require_enough_images(len(entries), count, source)
    storage.require_lasting(folder)
    outputs.require_safe([(page, outputs.GALLERY)], folder, sources)
    revising.load_plugins(preset, overrides)

    with _claimed(folder) as exists:
        earlier = model_folder.load(folder) if exists else None
        model, config = (
            revising.carry_on(earlier, preset, overrides) if earlier else revising.begin(preset, overrides, entries[0])
        )
        names: dict[Path, str] = {}
        if config.method.supervised:
            entries = list(names := learning.class_names(entries, source, config))
        told = clusters or Open(new_kinds)
        with (
            remembered.between_commands(model, workspace if remember else None, config.scale.workers),
            learning.adding_task(model, config, entries, list(names.values()), told, workspace, folder) as learned,
        ):
            model.succeed(earlier, "learn", learned.detail)
            if page:
                found = prediction.predict(model, chunks(learned.images, model.device), just_learned=True)
                shown = list(zip([entries[index] for index in learned.readable], found, strict=True))
                storage.write(page, gallery.page(f"Task {model.task}: {some_of(sources)}", shown, model, folder, page))
            model_folder.save(model, folder)

    document = {"model": str(folder), **_summary(model, len(learned.images)), "run_id": learned.run_id}
    output.result(document, _describe(document))


def _summary(model: Model, images: int) -> dict[str, Any]:
    new, arrivals = model.table.clusters[model.table.of_task(model.task)], dict(model.table.arrivals)
    if empty := [str(cluster.number) for cluster in new if not cluster.images]:
        log.warning("no image chose cluster %s; there may be fewer than %d", ", ".join(empty), len(new))
    joined = [each for each in model.table.clusters if each.task < model.task and each.number in arrivals]
    return {
        "task": model.task,
        "clusters": [cluster.number for cluster in new],
        "sizes": [cluster.images for cluster in new],
        **({"classes": [cluster.name for cluster in new]} if model.classes else {}),
        "joined": [
            {"cluster": cluster.number, "name": cluster.name, "images": arrivals[cluster.number]} for cluster in joined
        ],
        "too_rare": images - sum(arrivals.values()),
        "all_clusters": len(model.table.clusters),
        "silhouettes": None,  # Release 0.1 chose a count by these.
    }


def _describe(done: dict[str, Any]) -> str:
    rows = [(each["name"] or each["cluster"], "joined", each["images"]) for each in done["joined"]]
    rows += [
        (name, "new", size) for name, size in zip(done.get("classes", done["clusters"]), done["sizes"], strict=True)
    ]
    lines = [
        f"Task {done['task']} added to {done['model']}",
        table([("class" if "classes" in done else "cluster", "", "images"), *rows]),
    ]
    lines += [f"{done['too_rare']} image(s) are of kinds too rare to place."] * bool(done["too_rare"])
    return "\n".join(
        [*lines, f"The model has {done['all_clusters']} cluster(s), of which {len(done['clusters'])} are new."]
    )


@contextmanager
def _claimed(model: Path) -> Iterator[bool]:
    """Whether the folder already holds a model. A folder made here goes again if no model comes of it."""
    made = storage.is_local(model) and not model.exists()
    try:
        with storage.exclusive(model):
            exists = (model / model_folder.INDEX).exists()
            if not exists and (others := model_folder.strangers(model)):
                if any(model_folder.TENSOR_FILE.fullmatch(path.name) for path in others):
                    raise BadInput(f"{model} has a model's weights but no {model_folder.INDEX}. {model_folder.WAY_OUT}")
                raise BadInput(f"{model} holds other files and no model. The order is: fbcc learn MODEL IMAGES")
            try:
                yield exists
            finally:
                if not any(model.glob(f"{learning.UNFINISHED}/*/checkpoints/task-*")):  # Nothing to resume.
                    storage.remove_tree(model / learning.UNFINISHED)
    finally:
        if made:
            with suppress(OSError):
                model.rmdir()
