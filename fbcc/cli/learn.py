"""`fbcc learn`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.cli.console import Output, table
from fbcc.config.schema import Flat
from fbcc.data.batches import chunks
from fbcc.data.inputs import listed
from fbcc.data.stream import require_enough_images
from fbcc.model import folder as model_folder
from fbcc.model import prediction
from fbcc.pages import gallery
from fbcc.runs import learning, revising
from fbcc.storage.workspace import Workspace

log = logging.getLogger(__name__)


def run(
    folder: Path,
    source: Path,
    wanted: str | None,
    preset: str | None,
    overrides: Flat,
    page: Path | None,
    workspace: Workspace,
    output: Output,
) -> None:
    clusters = int(wanted) if wanted and wanted.isdecimal() else None
    if wanted not in (None, "auto") and not clusters:
        raise BadInput(f"--clusters must be a positive whole number or auto, not {wanted!r}")
    entries = listed(source)
    require_enough_images(len(entries), clusters or 2, source)
    storage.require_lasting(folder)
    if page:
        storage.require_writable(page)
    revising.load_plugins(preset, overrides)

    with _claimed(folder) as exists:
        model, config = (
            revising.carry_on(model_folder.load(folder), preset, overrides)
            if exists
            else revising.begin(preset, overrides)
        )
        names: dict[Path, str] = {}
        if config.method.supervised:
            entries = list(names := learning.class_names(entries, source, config))
        elif not wanted:
            raise BadInput("say how many clusters these images have, with --clusters K or --clusters auto")
        with learning.adding_task(model, config, entries, list(names.values()), clusters, workspace, folder) as learned:
            if page:
                found = prediction.predict(model, chunks(learned.images, model.device), task=model.task)
                shown = list(zip([entries[index] for index in learned.readable], found, strict=True))
                storage.write(page, gallery.page(f"Task {model.task}: {source}", shown, model.classes))
            model_folder.save(model, folder)

    new = model.table.clusters[model.table.of_task(model.task)]
    if empty := [str(cluster.number) for cluster in new if not cluster.images]:
        log.warning("no image chose cluster %s; there may be fewer than %d", ", ".join(empty), len(new))
    document = {
        "model": str(folder),
        "task": model.task,
        "clusters": [cluster.number for cluster in new],
        "sizes": [cluster.images for cluster in new],
        **({"classes": [cluster.name for cluster in new]} if names else {}),
        "silhouettes": learned.silhouettes,
        "run_id": learned.run_id,
    }
    rows = [("class" if names else "cluster", "images"), *((each.name or each.number, each.images) for each in new)]
    output.result(document, f"Task {model.task} added to {folder}\n{table(rows)}")


@contextmanager
def _claimed(model: Path) -> Iterator[bool]:
    """Whether the folder already holds a model. A folder made here goes again if no model comes of it."""
    made = storage.is_local(model) and not model.exists()
    try:
        with storage.exclusive(model):
            exists = (model / model_folder.INDEX).exists()
            if not exists and any(not path.name.startswith((".", "weights-")) for path in model.glob("*")):
                raise BadInput(f"{model} holds other files and no model. The order is: fbcc learn MODEL IMAGES")
            try:
                yield exists
            finally:
                if not any(model.glob(f"{learning.UNFINISHED}/*/checkpoints/task-*")):  # Nothing to resume.
                    storage.remove_tree(model / learning.UNFINISHED)
                if made and not (model / model_folder.INDEX).exists():
                    (model / storage.LOCK).unlink(missing_ok=True)
    finally:
        if made:
            with suppress(OSError):
                model.rmdir()
