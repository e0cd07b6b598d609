"""Images in S3. They travel as paths, like any others, and are fetched whole when they are decoded."""

import io
import os
from pathlib import Path, PosixPath
from typing import IO, Any

from fbcc import storage
from fbcc.basics.errors import RunFailed

SCHEME = "s3:"
ESCAPE = "\uf8ff"
"""The prefix that protects a key's segments that a path would drop: the empty one in `a//b`, and a lone dot."""


class S3Path(PosixPath):
    """The name of an S3 object, without access to it. It prints with the two slashes that a plain path would join."""

    def __str__(self) -> str:
        segments = [part.removeprefix(ESCAPE) if part in (ESCAPE, f"{ESCAPE}.") else part for part in self.parts]
        return f"{SCHEME}//{'/'.join(segments[1:])}" if segments[:1] == [SCHEME] else "/".join(segments)

    def absolute(self) -> "S3Path":
        return self


def parse_path(text: str | os.PathLike[str]) -> Path:
    """Return the path of an image or a folder of images, which is an S3Path if `text` is an s3:// address."""
    expanded = os.path.expanduser(text)  # noqa: PTH111 - Path.expanduser refuses a file called ~draft.jpg.
    if not expanded.startswith(f"{SCHEME}/"):
        return Path(expanded)
    segments = expanded.removeprefix(SCHEME).strip("/").split("/")
    return S3Path(SCHEME, *(ESCAPE + segment if segment in ("", ".") else segment for segment in segments))


def list_objects(prefix: S3Path) -> list[Path]:
    with storage.errors_as_bad_input(prefix, "read"):
        keys = _get_filesystem(prefix).find(str(prefix))
        return [parse_path(f"{SCHEME}//{key}") for key in keys if not key.endswith("/")]


def open_object(image: S3Path) -> IO[bytes]:
    """Fetch an image. Only a missing object counts as damaged: after any other error, it should not be skipped."""
    try:
        return io.BytesIO(_get_filesystem(image).cat_file(str(image)))
    except FileNotFoundError:
        raise
    except Exception as error:  # Missing credentials and dead endpoints are not OSErrors.
        cause = error.__cause__ or error
        raise RunFailed(f"cannot fetch {image} from S3: {cause}. Check the service and your credentials") from error


def _get_filesystem(s3_path: S3Path) -> Any:
    """Return the bucket's file system. The key is left out, because fsspec takes `::` for a chain of file systems."""
    bucket: Any = storage.to_path(f"{SCHEME}//{s3_path.parts[1]}")
    return bucket.fs
