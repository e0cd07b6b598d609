"""A data set's archive, unpacked once into the cache."""

import hashlib
import logging
import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path

from filelock import FileLock

from fbcc.basics.errors import BadInput
from fbcc.data.images import archives
from fbcc.data.images.finding import LIST_SUFFIXES, is_pattern

log = logging.getLogger(__name__)


def unpack_if_archive(path: Path, cache: Path) -> Path:
    """Return the folder in the cache that holds an archive's content. A folder, list or pattern stays as it is."""
    if not (path.exists() or is_pattern(path)):
        raise BadInput(f"data.path: {path} does not exist")
    if not path.is_file() or path.suffix.lower() in LIST_SUFFIXES:
        return path
    with path.open("rb") as file:
        target = cache / "unpacked" / hashlib.file_digest(file, "sha256").hexdigest()[:24]
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_suffix(".lock")), tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        if not target.exists():
            log.info("Unpacking %s", path)
            try:
                _unpack(path, Path(scratch, "content"))
                Path(scratch, "content").rename(target)
            except (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile) as error:
                raise BadInput(f"data.path: {path} is neither a folder nor an intact archive: {error}") from error
    return target


def _unpack(archive: Path, target: Path) -> None:
    if not archives.is_zip(archive):
        return shutil.unpack_archive(archive, target, filter="data")
    for member in archives.list_members(archive):
        file = target / member.relative_to(archive)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(archives.open_file(member).read())
