"""One static page on which to look through clusters, and to name, merge and correct them.

Such a page gets passed around, so it holds only the paths that lead from it to its pictures.
"""

import base64
import hashlib
import io
import itertools
import json
import os
import shlex
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from PIL import Image

from fbcc import storage
from fbcc.assigners.curation import Correctable, count_possible_subclusters
from fbcc.basics.pages import render
from fbcc.basics.wording import abbreviate_list
from fbcc.data.images import archives, s3
from fbcc.data.images.decoding import decode_all
from fbcc.data.images.shape import Shape
from fbcc.model.history import find_receipts
from fbcc.model.model import Model
from fbcc.model.prediction import Prediction
from fbcc.model.table import fold_character

PredictedFiles = Sequence[tuple[Path, Prediction]]

TEMPLATE = Path(__file__).with_name("gallery.html.jinja")
THUMBNAIL_SIZE = 112
MAX_THUMBNAILS = 3000
"""The limit that keeps the page quick to open. The browser reads the other pictures from their files when needed."""
BROWSER_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".gif", ".webp", ".avif", ".bmp")
DOUBTFUL_CONFIDENCE = 0.8
MAX_DOUBTFUL_SHARE = 0.25
"""The largest share of the familiar pictures that is marked as doubtful, even if the model is unsure of most."""


def make_title(sources: Sequence[Path]) -> str:
    return abbreviate_list([_get_basename(source) for source in sources])


def render_page(
    title: str, pictures: PredictedFiles, model: Model, folder: Path, page_file: Path, *, were_learned: bool = False
) -> bytes:
    """Render the gallery that will be stored as `page_file`, for the model in `folder`.

    Pictures that `were_learned` count in the sizes of the model's clusters.
    """
    confidences = sorted(prediction.confidence for _, prediction in pictures if not prediction.unfamiliar) or [1.0]
    doubtful_below = round(min(DOUBTFUL_CONFIDENCE, confidences[int(MAX_DOUBTFUL_SHARE * len(confidences))]), 2)
    pictures = sorted(pictures, key=lambda pair: _make_sort_key(pair[1], doubtful_below))
    parents = dict.fromkeys(path.parent for path, _ in pictures)
    folders = {parent: _describe_folder(parent, page_file) for parent in parents}
    folder_indices = {parent: index for index, parent in enumerate(folders)}
    unreachable = {parent for parent, entry in folders.items() if not entry["opens"]}
    assert isinstance(model.shape, Shape)
    thumbnails = _make_thumbnails(pictures, Shape(3, THUMBNAIL_SIZE, model.shape.framing), unreachable)

    def to_row(path: Path, prediction: Prediction) -> list[Any]:
        """Return a picture as the row that draft.js unpacks. Rows make the page half as large as objects would."""
        file = [folder_indices[path.parent], quote(os.fsencode(path.name)), path.name, thumbnails.get(path)]
        return [*file, prediction.cluster, round(prediction.confidence, 3), prediction.second, prediction.unfamiliar]

    clusters = model.table.clusters
    data = {
        "model": model.origin,
        "changes": len(model.history),
        "applied": {
            receipt["draft"]: {"revision": receipt["revision"], "numbers": receipt["numbers"]}
            for receipt in find_receipts(model.history, "apply")
        },
        "doubtfulBelow": doubtful_below,
        "canMove": isinstance(model.assigner, Correctable),
        "mostPieces": {cluster.number: count_possible_subclusters(model.assigner, cluster) for cluster in clusters},
        "wereLearned": were_learned,
        "namesAreNeeded": bool(model.classes),
        "foldings": _list_foldings(),
        "clusters": {cluster.number: cluster.name or "" for cluster in clusters},
        "folders": list(folders.values()),
        "pictures": [to_row(path, prediction) for path, prediction in pictures],
    }
    data["id"] = hashlib.sha256(json.dumps(data).encode()).hexdigest()[:12]
    detects_unfamiliar = any(prediction.unfamiliar is not None for _, prediction in pictures)
    model_name = shlex.quote(_get_basename(folder))
    return render(TEMPLATE, title=title, data=data, model=model_name, detects_unfamiliar=detects_unfamiliar)


def _get_basename(path: Path) -> str:
    """Return the last part of a path, also for `.` and `..`."""
    return Path(os.path.abspath(str(path))).name  # noqa: PTH100 - `resolve` would follow a link to another name.


def _make_sort_key(prediction: Prediction, doubtful_below: float) -> tuple[bool, float]:
    """Return the key that sorts the most typical pictures first, and the doubtful ones last."""
    is_doubtful = prediction.confidence < doubtful_below
    if is_doubtful or prediction.remoteness is None:
        return is_doubtful, -prediction.confidence
    return is_doubtful, prediction.remoteness


def _describe_folder(folder: Path, page_file: Path) -> dict[str, Any]:
    """Return a folder's name, its link, and whether a browser opens its files, which must be plain ones on disk.

    The link is relative, so that the page and its pictures can move together.
    """
    if isinstance(folder, s3.S3Path):
        return {"name": folder.name, "link": quote(str(folder)), "opens": False}
    start = page_file.parent.resolve() if storage.is_local(page_file) else Path.cwd()
    link = quote(os.fsencode(os.path.relpath(folder.resolve(), start)))
    is_in_archive = bool(archives.find_enclosing_zip(folder / "a picture"))
    return {"name": _get_basename(folder), "link": link, "opens": storage.is_local(page_file) and not is_in_archive}


def _list_foldings() -> dict[str, str]:
    """Return what each character counts as in a name, wherever that is not its lower case."""
    foldings = {character: fold_character(character) for character in map(chr, range(0x10000))}
    return {character: folded for character, folded in foldings.items() if folded != character.lower()}


def _make_thumbnails(pictures: PredictedFiles, shape: Shape, unreachable: Collection[Path]) -> dict[Path, str]:
    """Return base64 JPEGs of each cluster's first pictures, and of all that a browser could not show by itself."""
    paths_by_cluster = defaultdict(list)
    for path, prediction in pictures:
        paths_by_cluster[None if prediction.unfamiliar else prediction.cluster].append(path)
    interleaved = filter(None, itertools.chain(*itertools.zip_longest(*paths_by_cluster.values())))
    paths = [
        path
        for rank, path in enumerate(interleaved)
        if rank < MAX_THUMBNAILS or path.parent in unreachable or path.suffix.lower() not in BROWSER_SUFFIXES
    ]
    thumbnails = {}
    for path, (pixels, _) in zip(paths, decode_all(paths, shape), strict=True):
        if pixels is not None:  # Otherwise the file changed after it was predicted.
            content = io.BytesIO()
            Image.fromarray(pixels.transpose(1, 2, 0)).save(content, "JPEG", quality=70, optimize=True)
            thumbnails[path] = base64.b64encode(content.getvalue()).decode()
    return thumbnails
