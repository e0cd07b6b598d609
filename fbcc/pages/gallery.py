"""One static page on which to look through clusters, and to name, merge and correct them."""

import base64
import io
import itertools
import os
import shlex
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from PIL import Image

from fbcc import storage
from fbcc.images import archives, s3
from fbcc.images.decoding import decode_all
from fbcc.images.shape import Shape
from fbcc.model.model import Model
from fbcc.model.prediction import Prediction
from fbcc.pages import render

Pictures = Sequence[tuple[Path, Prediction]]

THUMBNAIL = 112
MOST_THUMBNAILS = 3000
"""More would make the page slow to open. The browser reads the other pictures from their files, when they are shown."""
BROWSERS_SHOW = (".jpg", ".jpeg", ".jfif", ".png", ".gif", ".webp", ".avif", ".bmp")
DOUBTFUL_BELOW = 0.8


def page(title: str, pictures: Pictures, model: Model, folder: Path, place: Path) -> bytes:
    """To be stored at `place`, for the model in `folder`."""
    pictures = sorted(pictures, key=lambda pair: (pair[1].confidence < DOUBTFUL_BELOW, _untypical(pair[1])))
    folders = {name: number for number, name in enumerate(dict.fromkeys(path.parent for path, _ in pictures))}
    assert isinstance(model.shape, Shape)
    thumbnails = _thumbnails(pictures, Shape(3, THUMBNAIL, model.shape.framing))
    data = {
        "model": model.origin,
        "doubtfulBelow": DOUBTFUL_BELOW,
        "clusters": [{"number": each.number, "name": each.name or ""} for each in model.table.clusters],
        "folders": [{"path": str(each.absolute()), "link": _link(each, place)} for each in folders],
        # Rows and not objects, which halves the page.
        "pictures": [
            [
                *(folders[path.parent], quote(os.fsencode(path.name)), path.name, thumbnails.get(path)),
                *(found.cluster, round(found.confidence, 3), found.second, found.unfamiliar),
            ]
            for path, found in pictures
        ],
    }
    measured = any(found.unfamiliar is not None for _, found in pictures)
    return render("gallery", title=title, data=data, model=shlex.quote(str(folder)), measured=measured)


def _untypical(found: Prediction) -> float:
    return -found.confidence if found.remoteness is None or found.confidence < DOUBTFUL_BELOW else found.remoteness


def _link(folder: Path, place: Path) -> str:
    """Relative, so that the page and its pictures can move together."""
    if isinstance(folder, s3.S3Path):
        return str(folder)
    if not storage.is_local(place):
        return folder.absolute().as_uri()
    return quote(os.fsencode(os.path.relpath(folder.resolve(), place.parent.resolve())))


def _thumbnails(pictures: Pictures, shape: Shape) -> dict[Path, str]:
    """Of each cluster's first pictures, and of all that a browser could not show by itself."""
    by_cluster = defaultdict(list)
    for path, found in pictures:
        by_cluster[None if found.unfamiliar else found.cluster].append(path)
    in_turn = list(filter(None, itertools.chain(*itertools.zip_longest(*by_cluster.values()))))
    paths = [path for rank, path in enumerate(in_turn) if rank < MOST_THUMBNAILS or not _browser_shows(path)]
    found_thumbnails = {}
    for path, (pixels, _) in zip(paths, decode_all(paths, shape), strict=True):
        if pixels is not None:  # Otherwise the file changed after it was predicted.
            Image.fromarray(pixels.transpose(1, 2, 0)).save(content := io.BytesIO(), "JPEG", quality=70, optimize=True)
            found_thumbnails[path] = base64.b64encode(content.getvalue()).decode()
    return found_thumbnails


def _browser_shows(path: Path) -> bool:
    return path.suffix.lower() in BROWSERS_SHOW and not (isinstance(path, s3.S3Path) or archives.holding(path))
