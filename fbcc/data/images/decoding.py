"""Decoding an image file into the pixels that a network takes. The file's content decides which library reads it."""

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
from fbcc.data.images.appearance import FIRST_FRAME_REMARK, correct_appearance
from fbcc.data.images.shape import Shape, to_square

PILLOW_FORMATS = ["JPEG", "PNG", "AVIF", "WEBP", "GIF", "BMP", "TIFF", "PPM"]
"""The formats that Pillow may open. It knows more, some of which it hands to other programs."""
FORMAT_NAMES = "JPEG, PNG, HEIC, AVIF, WebP, GIF, BMP, TIFF or PNM"
MAX_PIXELS = 80_000_000
FILES_PER_BATCH = 256
JPEG_END_MARKER = b"\xff\xd9"

PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 32 * 2**20)  # Editors store long histories there.


class DecodedImage(NamedTuple):
    pixels: np.ndarray | None
    remarks: list[str]
    """The warnings about how the image was read; or, without pixels, the one reason why it cannot be read."""


def decode(file: Path | IO[bytes], shape: Shape) -> DecodedImage:
    """Decode one file. A damaged file raises nothing, and gives a result without pixels."""
    remarks: list[str] = []
    try:
        with archives.open_file(file) if isinstance(file, Path) else nullcontext(file) as content:
            return convert_pil_image(_load_image(content, shape, remarks), shape, remarks)
    except Image.DecompressionBombError:
        return DecodedImage(None, [f"more than the limit of {MAX_PIXELS:,} pixels"])
    except (MemoryError, RunFailed):
        raise
    except Exception as error:  # Decoders signal damage with many exception types.
        return DecodedImage(None, [getattr(error, "strerror", None) or str(error) or "damaged"])


def convert_pil_image(image: Image.Image, shape: Shape, remarks: list[str]) -> DecodedImage:
    """Return the image's pixels. Any warnings are appended to `remarks`."""
    image = correct_appearance(image, shape.framing.colours, remarks)
    pixels = to_square(image, shape)
    if shape.framing.fit == "crop" and max(image.size) > 2.5 * min(image.size):
        remarks.append("cut to a central square that is under 40% of them. data.fit=pad keeps the whole")
    is_blank = image.has_transparency_data and np.ptp(pixels) < 8
    if is_blank and np.ptp(np.asarray(image.convert("RGBA"))[:, :, 3]) > 128:  # Only its alpha channel showed a shape.
        background = shape.framing.background
        remarks.append(f"blank on the {background} behind their transparent parts. Set data.background=grey")
    return DecodedImage(pixels, remarks)


def _load_image(file: IO[bytes], shape: Shape, remarks: list[str]) -> Image.Image:
    image = identify_image(file)
    if image is None or image.format == "TIFF":
        from fbcc.data.images import tiffs

        image = tiffs.read_tiff(file, image, shape.framing.colours, remarks, MAX_PIXELS)
    elif getattr(image, "is_animated", False) and image.format != "HEIF":  # A photo's other images are its depth maps.
        remarks.append(FIRST_FRAME_REMARK)
    if image is None:
        raise BadInput(f"not a {FORMAT_NAMES} image" if file.seek(0, io.SEEK_END) else "empty")
    image.draft(None, (2 * shape.size, 2 * shape.size))  # JPEG decodes much faster at a reduced scale.
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    try:
        image.load()
    except OSError:
        repaired = _repair_end_marker(file) if image.format == "JPEG" else None
        if not repaired:
            raise
        return _load_image(repaired, shape, remarks)
    return image


def identify_image(file: IO[bytes]) -> Image.Image | None:
    """Open an image without decoding its pixels. Return None if its format is not one of those that are read."""
    with suppress(SyntaxError):  # Not through `open`, which judges a JPEG by its size before that is reduced.
        return JpegImagePlugin.JpegImageFile(file)
    with suppress(Image.UnidentifiedImageError):
        return Image.open(file, formats=PILLOW_FORMATS)
    import pi_heif  # Only now, so that a bare GPU host can train on JPEG and PNG files without it.

    pi_heif.register_heif_opener()
    with suppress(Image.UnidentifiedImageError):
        return Image.open(file, formats=["HEIF"])
    return None


def _repair_end_marker(file: IO[bytes]) -> IO[bytes] | None:
    """Return a JPEG with its end marker added, or None unless that marker is all that it lacks.

    Such a JPEG looks the same whatever bytes follow it. One that was cut short does not.
    """
    file.seek(0)
    content = file.read()
    if content.endswith(JPEG_END_MARKER):
        return None
    plain = Image.open(io.BytesIO(content + JPEG_END_MARKER))
    padded = Image.open(io.BytesIO(content + b"\x5a\xa5\xc3" * 999 + JPEG_END_MARKER))
    return io.BytesIO(content + JPEG_END_MARKER) if plain.tobytes() == padded.tobytes() else None


def decode_all(paths: Sequence[Path], shape: Shape) -> Iterator[DecodedImage]:
    """Decode the files in parallel and yield them in order, holding a bounded number of images."""
    with ThreadPoolExecutor(min(8, joblib.cpu_count())) as pool:
        for start in range(0, len(paths), FILES_PER_BATCH):
            yield from pool.map(lambda path: decode(path, shape), paths[start : start + FILES_PER_BATCH])
