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
from fbcc.basics.pages import render
from fbcc.basics.wording import some_of
from fbcc.data.images import archives, s3
from fbcc.data.images.decoding import decode_all
from fbcc.data.images.shape import Shape
from fbcc.model.model import Model
from fbcc.model.prediction import Prediction

Pictures = Sequence[tuple[Path, Prediction]]

TEMPLATE = Path(__file__).with_name("gallery.html.jinja")
THUMBNAIL = 112
MOST_THUMBNAILS = 3000
"""More would make the page slow to open. The browser reads the other pictures from their files, when they are shown."""
BROWSERS_SHOW = (".jpg", ".jpeg", ".jfif", ".png", ".gif", ".webp", ".avif", ".bmp")
DOUBTFUL_BELOW, MOST_DOUBTFUL = 0.8, 0.25
"""Where a model is unsure of most pictures, only the least sure share is marked."""


def title_for(sources: Sequence[Path]) -> str:
    return some_of([_name(source) for source in sources])


def page(
    title: str, pictures: Pictures, model: Model, folder: Path, place: Path, *, were_learned: bool = False
) -> bytes:
    """To be stored at `place`, for the model in `folder`. Pictures that `were_learned` count in its clusters' sizes."""
    confidences = sorted(prediction.confidence for _, prediction in pictures) or [1.0]
    doubtful_below = round(min(DOUBTFUL_BELOW, confidences[int(MOST_DOUBTFUL * len(confidences))]), 2)
    pictures = sorted(pictures, key=lambda pair: _place(pair[1], doubtful_below))
    folders = {parent: _folder(parent, place) for parent in dict.fromkeys(path.parent for path, _ in pictures)}
    numbers = {parent: number for number, parent in enumerate(folders)}
    unreachable = {parent for parent, entry in folders.items() if not entry["opens"]}
    assert isinstance(model.shape, Shape)
    thumbnails = _thumbnails(pictures, Shape(3, THUMBNAIL, model.shape.framing), unreachable)
    data = {
        "model": model.origin,
        "changes": len(model.history),
        "doubtfulBelow": doubtful_below,
        "canMove": model.assigner.learns_corrections,
        "mostPieces": {cluster.number: model.assigner.most_pieces(cluster) or 0 for cluster in model.table.clusters},
        "wereLearned": were_learned,
        "namesAreNeeded": bool(model.classes),
        "foldings": _foldings(),
        "clusters": {cluster.number: cluster.name or "" for cluster in model.table.clusters},
        "folders": list(folders.values()),
        # Rows and not objects, which halves the page.
        "pictures": [
            [
                *(numbers[path.parent], quote(os.fsencode(path.name)), path.name, thumbnails.get(path)),
                *(prediction.cluster, round(prediction.confidence, 3), prediction.second, prediction.unfamiliar),
            ]
            for path, prediction in pictures
        ],
    }
    data["id"] = hashlib.sha256(json.dumps(data).encode()).hexdigest()[:12]
    measured = any(prediction.unfamiliar is not None for _, prediction in pictures)
    return render(TEMPLATE, title=title, data=data, model=shlex.quote(_name(folder)), measured=measured)


def _name(path: Path) -> str:
    """Its last part, also for `.` and `..`."""
    return Path(os.path.abspath(str(path))).name  # noqa: PTH100 - `resolve` would follow a link to another name.


def _place(prediction: Prediction, doubtful_below: float) -> tuple[bool, float]:
    """The most typical first, and the doubtful last."""
    is_doubtful = prediction.confidence < doubtful_below
    return (
        is_doubtful,
        -prediction.confidence if is_doubtful or prediction.remoteness is None else prediction.remoteness,
    )


def _folder(folder: Path, place: Path) -> dict[str, Any]:
    """Its link is relative, so that the page and its pictures can move together. A browser `opens` only plain files."""
    if isinstance(folder, s3.S3Path):
        return {"name": folder.name, "link": quote(str(folder)), "opens": False}
    start = place.parent.resolve() if storage.is_local(place) else Path.cwd()
    link = quote(os.fsencode(os.path.relpath(folder.resolve(), start)))
    is_in_archive = bool(archives.holding(folder / "a picture"))
    return {"name": _name(folder), "link": link, "opens": storage.is_local(place) and not is_in_archive}


def _foldings() -> dict[str, str]:
    """JavaScript has no `casefold`. These are the characters for which lower case is something else."""
    characters = map(chr, range(0x10000))
    return {character: character.casefold() for character in characters if character.casefold() != character.lower()}


def _thumbnails(pictures: Pictures, shape: Shape, unreachable: Collection[Path]) -> dict[Path, str]:
    """Of each cluster's first pictures, and of all that a browser could not show by itself."""
    by_cluster = defaultdict(list)
    for path, prediction in pictures:
        by_cluster[None if prediction.unfamiliar else prediction.cluster].append(path)
    in_turn = filter(None, itertools.chain(*itertools.zip_longest(*by_cluster.values())))
    paths = [
        path
        for rank, path in enumerate(in_turn)
        if rank < MOST_THUMBNAILS or path.parent in unreachable or path.suffix.lower() not in BROWSERS_SHOW
    ]
    thumbnails = {}
    for path, (pixels, _) in zip(paths, decode_all(paths, shape), strict=True):
        if pixels is not None:  # Otherwise the file changed after it was predicted.
            Image.fromarray(pixels.transpose(1, 2, 0)).save(content := io.BytesIO(), "JPEG", quality=70, optimize=True)
            thumbnails[path] = base64.b64encode(content.getvalue()).decode()
    return thumbnails
