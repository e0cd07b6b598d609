"""Image files as people have them: finding them, and decoding each to the square that a network takes."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, NamedTuple

import joblib
import numpy as np
from PIL import Image, ImageOps

from fbcc.basics.errors import BadInput

log = logging.getLogger(__name__)

FORMATS = {
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".png": "PNG",
    ".webp": "WEBP",
    ".bmp": "BMP",
    ".tif": "TIFF",
    ".tiff": "TIFF",
}
MAX_PIXELS = 80_000_000
FILES_AT_ONCE = 256


class Shape(NamedTuple):
    channels: int
    size: int

    @property
    def embedded(self) -> bool:
        """An embedding travels as an image of one pixel with many channels, in floats."""
        return self.size == 1


def is_hidden(name: str) -> bool:
    """Dot files and notebook checkpoints, and the folders that macOS archives and Synology drives add."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def find_images(root: Path) -> list[Path]:
    """Every image at or under `root`, in a fixed order. Says what it found and what it passed over."""
    if root.is_file():
        return [root]
    if not root.is_dir():
        raise BadInput(f"{root} does not exist")

    def refuse(error: OSError) -> None:
        raise BadInput(f"cannot read {error.filename}: {error.strerror}")

    found, ignored, visited = [], Counter[str](), set()
    for name, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        folder = Path(name)
        if folder.resolve() in visited:  # A link back to a folder already read.
            folders.clear()
            continue
        visited.add(folder.resolve())
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        for path in (folder / name for name in sorted(files) if not is_hidden(name)):
            if path.suffix.lower() in FORMATS:
                found.append(path)
            else:
                ignored[path.suffix.lower() or "no extension"] += 1

    passed_over = f"; ignored {_tally(ignored)}" if ignored else ""
    if not found:
        raise BadInput(f"{root} holds no JPEG, PNG, WebP, BMP or TIFF image{passed_over}")
    kinds = _tally(Counter(FORMATS[path.suffix.lower()] for path in found))
    log.info("Found %s images in %s: %s%s", f"{len(found):,}", root, kinds, passed_over)
    return found


def _tally(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {kind}" for kind, count in counts.most_common())


def to_pixels(image: Image.Image, shape: Shape) -> np.ndarray:
    """uint8 (channels, size, size): upright, on white where transparent, scaled and cut to its central square."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16") or image.mode in ("I", "F"):
        # Pillow's own conversion clips at 255, which turns 16-bit images white and 0..1 floats black.
        white = 1 if image.mode == "F" else 65535
        image = Image.fromarray((np.asarray(image, np.float32) * (255 / white)).clip(0, 255).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if shape.channels == 1 else "RGB")
    if image.size != (shape.size, shape.size):
        image = ImageOps.fit(image, (shape.size, shape.size), Image.Resampling.BICUBIC)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def decode(file: Path | IO[bytes], shape: Shape) -> np.ndarray | str:
    """A file's pixels, or the reason why it cannot be read."""
    too_large = f"more than the limit of {MAX_PIXELS:,} pixels"
    try:
        with Image.open(file, formats=sorted(set(FORMATS.values()))) as image:
            if image.width * image.height > MAX_PIXELS:
                return too_large
            image.draft(None, (2 * shape.size, 2 * shape.size))  # JPEG decodes much faster at a reduced scale.
            return to_pixels(image, shape)
    except Image.DecompressionBombError:
        return too_large
    except Image.UnidentifiedImageError:
        return "not a JPEG, PNG, WebP, BMP or TIFF image"
    except Exception as error:  # Pillow's decoders signal damage with many exception types.
        return str(error)


def decode_all(paths: Sequence[Path], shape: Shape) -> Iterator[np.ndarray | str]:
    """`decode` for each path in order, in parallel, holding a bounded number of images."""
    with ThreadPoolExecutor(min(8, joblib.cpu_count())) as pool:
        for start in range(0, len(paths), FILES_AT_ONCE):
            yield from pool.map(lambda path: decode(path, shape), paths[start : start + FILES_AT_ONCE])


def report_damaged(damaged: dict[Path, str], skip: bool, how_to_skip: str) -> None:
    if not damaged:
        return
    listing = "".join(f"\n  {path}: {reason}" for path, reason in damaged.items())
    if not skip:
        raise BadInput(f"{len(damaged)} file(s) cannot be read. Remove them, or add {how_to_skip}:{listing}")
    log.warning("Skipped %d file(s) that cannot be read:%s", len(damaged), listing)
