"""`fbcc learn`."""

import logging
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import torch

from fbcc import runs, settings, storage
from fbcc.cli.console import Output, table
from fbcc.cli.progress import progress
from fbcc.data.batches import chunks
from fbcc.data.inputs import all_images, listed
from fbcc.data.stream import require_enough_images
from fbcc.errors import BadInput
from fbcc.models import cluster_count, gallery, learning, prediction
from fbcc.training import model_folder

log = logging.getLogger(__name__)


def run(
    model: Path,
    source: Path,
    wanted: str | None,
    preset: str | None,
    words: list[str],
    page: Path | None,
    output: Output,
) -> None:
    clusters = int(wanted) if wanted and wanted.isdecimal() else None
    if wanted not in (None, "auto") and not clusters:
        raise BadInput(f"--clusters must be a positive whole number or auto, not {wanted!r}")
    overrides, entries = settings.read_words(words), listed(source)
    require_enough_images(len(entries), clusters or 2, source)
    storage.require_lasting(model)
    if page:
        storage.require_writable(page)

    # Decoded images go to a temporary folder: nothing of them outlives this call.
    with _claimed(model) as exists, tempfile.TemporaryDirectory() as scratch:
        if exists:
            method, config = learning.carry_on(*model_folder.load(model), preset, overrides)
        else:
            method, config = learning.begin(preset, overrides)
        names: dict[Path, str] = {}
        labels, evidence = None, None
        if config.method.supervised:
            entries = list(names := learning.class_names(entries, source, config))
        elif not wanted:
            raise BadInput("say how many clusters these images have, with --clusters K or --clusters auto")
        images, readable = all_images(entries, method.shape, Path(scratch), config.data.skip_damaged)
        paths = [entries[index] for index in readable]
        if names:
            clusters, labels = learning.add_classes(method, [names[path] for path in paths], clusters)
        runs.require_work_for_each_worker(config, len(images))
        method.sees_images_again = True

        with runs.placed(config.scale, None, None, alone=True) as placement:
            if not clusters:
                evidence = cluster_count.silhouettes(method, config, images)
                clusters = cluster_count.proposal(evidence)
                log.info(_explain(evidence, clusters))
            require_enough_images(len(images), clusters, source)
            with progress(config.train, {method.task + 1: len(images)}) as show:
                job = partial(learning.add_task, method, config, images, clusters, labels)
                method = runs.perform(job, placement, show)

        device = torch.device("cpu") if placement.workers else placement.device
        found = prediction.predict(method.to(device), chunks(images, device), task=method.task)
        if page:
            storage.write(
                page,
                gallery.page(f"Task {method.task}: {source}", list(zip(paths, found, strict=True)), method.classes),
            )
        model_folder.save(method, config, model)

    counts = Counter(each.cluster for each in found)
    sizes = {number: counts[number] for number in range(sum(method.clusters))[method.columns(method.task)]}
    if empty := [number for number, size in sizes.items() if not size]:
        log.warning("no image chose cluster %s; there may be fewer than %d", ", ".join(map(str, empty)), clusters)
    document = {
        "model": str(model),
        "task": method.task,
        "clusters": list(sizes),
        "sizes": list(sizes.values()),
    }
    rows: list[tuple[object, ...]] = [("cluster", "images"), *sizes.items()]
    if classes := method.classes[method.columns(method.task)]:
        document["classes"], rows = classes, [("class", "images"), *zip(classes, sizes.values(), strict=True)]
    output.result(document | {"silhouettes": evidence}, f"Task {method.task} added to {model}\n{table(rows)}")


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
                if made and not (model / model_folder.INDEX).exists():
                    (model / storage.LOCK).unlink(missing_ok=True)
    finally:
        if made:
            with suppress(OSError):
                model.rmdir()


def _explain(silhouettes: dict[int, float], chosen: int) -> str:
    lines = [
        f"{count:3}  {score:5.2f}  {'#' * round(50 * score)}{'  <- proposed' * (count == chosen)}"
        for count, score in silhouettes.items()
    ]
    return "\n".join(["How cleanly the images separate into K clusters (silhouette; higher is cleaner):", *lines])
