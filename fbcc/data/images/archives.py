"""Zip archives, which are read where they lie. A member's path is the archive's, and then its own within it."""

import errno
import io
import os
import zipfile
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import IO

from fbcc.basics.errors import BadInput
from fbcc.data.images import s3

SAYS_UTF8 = 0x800
LARGEST_MEMBER = 2**30


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def members(archive: Path) -> list[Path]:
    return [archive / name for name in _index(archive)[1]]


def holding(path: Path) -> Path | None:
    return next(filter(is_zip, path.parents), None)


def is_file(path: Path) -> bool:
    """On disk, or in an archive."""
    return path.is_file() or bool((archive := holding(path)) and path.relative_to(archive) in _index(archive)[1])


def opened(path: Path) -> IO[bytes]:
    """A file on disk, in an archive, or in S3."""
    if isinstance(path, s3.S3Path):
        return s3.opened(path)
    if path.is_file():
        return path.open("rb")
    if not (is_file(path) and (archive := holding(path))):
        # Opening a pipe would wait for ever.
        missing = "a link to something that is missing" if path.is_symlink() else os.strerror(errno.ENOENT)
        raise OSError("not an ordinary file" if path.exists() else missing)
    content, index = _index(archive)
    if (member := index[path.relative_to(archive)]).file_size > LARGEST_MEMBER:
        raise OSError("too large to read from an archive: unpack it first")
    return io.BytesIO(content.read(member))


def _index(archive: Path) -> tuple[zipfile.ZipFile, dict[Path, zipfile.ZipInfo]]:
    return _read_index(archive.absolute(), archive.stat().st_ctime_ns)


@lru_cache(maxsize=8)
def _read_index(archive: Path, changed: int) -> tuple[zipfile.ZipFile, dict[Path, zipfile.ZipInfo]]:
    try:
        content = zipfile.ZipFile(archive)
    except (OSError, zipfile.BadZipFile, UnicodeDecodeError) as error:
        raise BadInput(f"{archive} is not an intact zip archive: {error}") from error
    files = [member for member in content.infolist() if not member.filename.endswith(("/", "\\"))]
    return content, {_name(member): member for member in files}


def _name(member: zipfile.ZipInfo) -> Path:
    """macOS writes UTF-8 without saying so, and some Windows programs write backslashes. No name leads outside."""
    name = member.filename
    if not member.flag_bits & SAYS_UTF8:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return Path(*(part for part in name.replace("\\", "/").split("/") if part != ".."))
