"""Images in S3. They travel as paths, like any others, and are fetched whole when they are decoded."""

import io
import os
from pathlib import Path, PosixPath
from typing import IO, Any

from fbcc import storage

SCHEME = "s3:"


class S3Path(PosixPath):
    """It only names an object. It prints with the two slashes that a plain path would fold into one."""

    def __str__(self) -> str:
        return f"{SCHEME}//{'/'.join(self.parts[1:])}" if self.parts[:1] == (SCHEME,) else "/".join(self.parts)

    def absolute(self) -> "S3Path":
        return self


def path(text: str | os.PathLike[str]) -> Path:
    """Of an image or a folder of them, wherever it lies."""
    plain = Path(os.path.expanduser(text))  # noqa: PTH111 - Path.expanduser refuses a file called ~draft.jpg.
    return S3Path(plain) if plain.parts[:1] == (SCHEME,) else plain


def objects(prefix: S3Path) -> list[Path]:
    with storage.refusing_errors(prefix, "read"):
        place: Any = storage.location(str(prefix))
        return [S3Path(SCHEME, key) for key in place.fs.find(place.path) if not key.endswith("/")]


def opened(image: S3Path) -> IO[bytes]:
    return io.BytesIO(storage.location(str(image)).read_bytes())
