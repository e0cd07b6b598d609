"""From an image file to the pixels that a network takes. Libraries decode, and a file's content says which."""

import io
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import IO, NamedTuple

import joblib
import numpy as np
from PIL import Image, JpegImagePlugin, PngImagePlugin

from fbcc.basics.errors import BadInput, RunFailed
from fbcc.data.images import archives
from fbcc.data.images.appearance import FIRST_ONLY, as_shown
from fbcc.data.images.shape import Shape, squared

FORMATS = ["JPEG", "PNG", "AVIF", "WEBP", "GIF", "BMP", "TIFF", "PPM"]
"""Pillow knows more, some of which it hands to other programs."""
NAMED = "JPEG, PNG, HEIC, AVIF, WebP, GIF, BMP, TIFF or PNM"
MAX_PIXELS = 80_000_000
FILES_AT_ONCE = 256
END_OF_JPEG = b"\xff\xd9"

PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 32 * 2**20)  # Editors store long histories there.


class Decoded(NamedTuple):
    pixels: np.ndarray | None
    remarks: list[str]
    """What the user should know of how it was read; or, without pixels, the one reason why it cannot be."""


def decode(file: Path | IO[bytes], shape: Shape) -> Decoded:
    remarks: list[str] = []
    try:
        with archives.opened(file) if isinstance(file, Path) else nullcontext(file) as content:
            return Decoded(to_pixels(_read(content, shape, remarks), shape, remarks), remarks)
    except Image.DecompressionBombError:
        return Decoded(None, [f"more than the limit of {MAX_PIXELS:,} pixels"])
    except (MemoryError, RunFailed):
        raise
    except Exception as error:  # Decoders signal damage with many exception types.
        return Decoded(None, [getattr(error, "strerror", None) or str(error) or "damaged"])


def from_memory(image: Image.Image, shape: Shape) -> Decoded:
    remarks: list[str] = []
    return Decoded(to_pixels(image, shape, remarks), remarks)


def to_pixels(image: Image.Image, shape: Shape, remarks: list[str]) -> np.ndarray:
    image = as_shown(image, shape.framing.colours, remarks)
    pixels = squared(image, shape)
    if shape.framing.fit == "crop" and max(image.size) > 2.5 * min(image.size):
        remarks.append("cut to a central square that is under 40% of them. data.fit=pad keeps the whole")
    if image.has_transparency_data and np.ptp(pixels) < 8 and np.ptp(np.asarray(image.convert("RGBA"))[:, :, 3]) > 128:
        remarks.append(
            f"blank on the {shape.framing.background} behind their transparent parts. Set data.background=grey"
        )
    return pixels


def _read(file: IO[bytes], shape: Shape, remarks: list[str]) -> Image.Image:
    image = identified(file)
    if image is None or image.format == "TIFF":
        from fbcc.data.images import tiffs

        image = tiffs.read(file, image, shape.framing.colours, remarks, MAX_PIXELS)
    elif getattr(image, "is_animated", False) and image.format != "HEIF":  # A photo's other images are its depth maps.
        remarks.append(FIRST_ONLY)
    if image is None:
        raise BadInput(f"not a {NAMED} image" if file.seek(0, io.SEEK_END) else "empty")
    image.draft(None, (2 * shape.size, 2 * shape.size))  # JPEG decodes much faster at a reduced scale.
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    try:
        image.load()
    except OSError:
        if image.format != "JPEG" or not (whole := _with_end_marker(file)):
            raise
        return _read(whole, shape, remarks)
    return image


def identified(file: IO[bytes]) -> Image.Image | None:
    with suppress(SyntaxError):  # Not through `open`, which judges a JPEG by its size before that is reduced.
        return JpegImagePlugin.JpegImageFile(file)
    with suppress(Image.UnidentifiedImageError):
        return Image.open(file, formats=FORMATS)
    import pi_heif  # Only now, so that a bare GPU host can train on JPEG and PNG files without it.

    pi_heif.register_heif_opener()
    with suppress(Image.UnidentifiedImageError):
        return Image.open(file, formats=["HEIF"])
    return None


def _with_end_marker(file: IO[bytes]) -> IO[bytes] | None:
    """A JPEG that lacks only its end marker looks the same whatever follows. One that was cut short does not."""
    file.seek(0)
    if (content := file.read()).endswith(END_OF_JPEG):
        return None
    plain, padded = (Image.open(io.BytesIO(content + filler + END_OF_JPEG)) for filler in (b"", b"\x5a\xa5\xc3" * 999))
    return io.BytesIO(content + END_OF_JPEG) if plain.tobytes() == padded.tobytes() else None


def decode_all(paths: Sequence[Path], shape: Shape) -> Iterator[Decoded]:
    """`decode` for each path in order, in parallel, holding a bounded number of images."""
    with ThreadPoolExecutor(min(8, joblib.cpu_count())) as pool:
        for start in range(0, len(paths), FILES_AT_ONCE):
            yield from pool.map(lambda path: decode(path, shape), paths[start : start + FILES_AT_ONCE])
