"""Zip archives, which are read without unpacking. A member's path is the archive's path followed by its name."""

import errno
import io
import os
import zipfile
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import IO, NamedTuple

from fbcc.basics.errors import BadInput
from fbcc.data.images import s3

UTF8_FLAG = 0x800
MAX_MEMBER_BYTES = 2**30


class _OpenArchive(NamedTuple):
    file: zipfile.ZipFile
    members: dict[Path, zipfile.ZipInfo]


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def list_members(archive: Path) -> list[Path]:
    return [archive / name for name in _open_archive(archive).members]


def find_enclosing_zip(path: Path) -> Path | None:
    return next(filter(is_zip, path.parents), None)


def is_file(path: Path) -> bool:
    """Return whether `path` is a file on disk or in an archive."""
    if path.is_file():
        return True
    archive = find_enclosing_zip(path)
    return archive is not None and path.relative_to(archive) in _open_archive(archive).members


def open_file(path: Path) -> IO[bytes]:
    """Open a file on disk, in an archive, or in S3."""
    if isinstance(path, s3.S3Path):
        return s3.open_object(path)
    if path.is_file():
        return path.open("rb")
    archive = find_enclosing_zip(path)
    if not (archive and is_file(path)):
        # Opening a pipe would wait for ever.
        why_missing = "a link to something that is missing" if path.is_symlink() else os.strerror(errno.ENOENT)
        raise OSError("not an ordinary file" if path.exists() else why_missing)
    zip_file, members = _open_archive(archive)
    member = members[path.relative_to(archive)]
    if member.file_size > MAX_MEMBER_BYTES:
        raise OSError("too large to read from an archive: unpack it first")
    return io.BytesIO(zip_file.read(member))


def _open_archive(archive: Path) -> _OpenArchive:
    return _open_archive_cached(archive.absolute(), archive.stat().st_ctime_ns)


@lru_cache(maxsize=8)
def _open_archive_cached(archive: Path, changed_at: int) -> _OpenArchive:
    """Open an archive. `changed_at` is only a part of the cache's key, so that a changed one is opened again."""
    try:
        zip_file = zipfile.ZipFile(archive)
    except (OSError, zipfile.BadZipFile, UnicodeDecodeError) as error:
        raise BadInput(f"{archive} is not an intact zip archive: {error}") from error
    files = [member for member in zip_file.infolist() if not member.filename.endswith(("/", "\\"))]
    return _OpenArchive(zip_file, {_to_member_path(member): member for member in files})


def _to_member_path(member: zipfile.ZipInfo) -> Path:
    """Return a member's name as a path that cannot lead outside the archive.

    macOS writes UTF-8 without saying so, and some Windows programs write backslashes.
    """
    name = member.filename
    if not member.flag_bits & UTF8_FLAG:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return Path(*(part for part in name.replace("\\", "/").split("/") if part != ".."))
