"""One self-contained HTML page with each cluster's most and least typical images."""

import base64
import io
from collections import defaultdict
from pathlib import Path

from PIL import Image

from fbcc.data.files import Shape, decode
from fbcc.model.prediction import Prediction
from fbcc.pages import render

SHOWN = 10
THUMBNAIL = Shape(3, 96)


def page(title: str, predictions: list[tuple[Path, Prediction]], classes: list[str]) -> bytes:
    members = defaultdict(list)
    for path, found in sorted(predictions, key=lambda pair: pair[1].remoteness or -pair[1].confidence):
        members[found.task, found.cluster].append((path, found))
    clusters = [
        {
            "task": task,
            "name": classes[number] if classes else f"Cluster {number}",
            "size": len(images),
            "unfamiliar": sum(bool(found.unfamiliar) for _, found in images),
            "rows": {"Most typical": images[:SHOWN], "Least typical": images[SHOWN:][::-1][:SHOWN]},
        }
        for (task, number), images in sorted(members.items())
    ]
    return render("gallery", title=title, clusters=clusters, thumbnail=_thumbnail)


def _thumbnail(path: Path) -> str:
    pixels = decode(path, THUMBNAIL)
    if isinstance(pixels, str):
        return ""  # The file changed after it was predicted; its name still shows.
    Image.fromarray(pixels.transpose(1, 2, 0)).save(content := io.BytesIO(), "JPEG", quality=85)
    return base64.b64encode(content.getvalue()).decode()
