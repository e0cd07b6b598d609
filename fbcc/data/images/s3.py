"""Images in S3. They travel as paths, like any others, and are fetched whole when they are decoded."""

import io
import os
from pathlib import Path, PosixPath
from typing import IO, Any

from fbcc import storage
from fbcc.basics.errors import RunFailed

SCHEME = "s3:"
KEPT = "\uf8ff"
"""Marks the pieces of a key that a path would fold away: the nothing in `a//b`, and a lone dot."""


class S3Path(PosixPath):
    """It only names an object. It prints with the two slashes that a plain path would fold into one."""

    def __str__(self) -> str:
        pieces = [piece.removeprefix(KEPT) if piece in (KEPT, f"{KEPT}.") else piece for piece in self.parts]
        return f"{SCHEME}//{'/'.join(pieces[1:])}" if pieces[:1] == [SCHEME] else "/".join(pieces)

    def absolute(self) -> "S3Path":
        return self


def path(text: str | os.PathLike[str]) -> Path:
    """Of an image or a folder of them, wherever it lies."""
    whole = os.path.expanduser(text)  # noqa: PTH111 - Path.expanduser refuses a file called ~draft.jpg.
    if not whole.startswith(f"{SCHEME}/"):
        return Path(whole)
    pieces = whole.removeprefix(SCHEME).strip("/").split("/")
    return S3Path(SCHEME, *(KEPT + piece if piece in ("", ".") else piece for piece in pieces))


def objects(prefix: S3Path) -> list[Path]:
    with storage.refusing_errors(prefix, "read"):
        return [path(f"{SCHEME}//{key}") for key in _client(prefix).find(str(prefix)) if not key.endswith("/")]


def opened(image: S3Path) -> IO[bytes]:
    """Only a missing object is the image's own fault. After any other error, nobody should remove or skip it."""
    try:
        return io.BytesIO(_client(image).cat_file(str(image)))
    except FileNotFoundError:
        raise
    except Exception as error:  # Missing credentials and dead endpoints are not OSErrors.
        cause = error.__cause__ or error
        raise RunFailed(f"cannot fetch {image} from S3: {cause}. Check the service and your credentials") from error


def _client(place: S3Path) -> Any:
    """Made from the bucket alone, because fsspec would take `::` in a key for a chain of file systems."""
    bucket: Any = storage.location(f"{SCHEME}//{place.parts[1]}")
    return bucket.fs
