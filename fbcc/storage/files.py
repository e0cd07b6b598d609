"""Files that appear whole or not at all, on disk or in S3.

Code that stores things takes a `Path`, and keeps to the methods that the S3 stand-in from `to_path` has too.
"""

import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast

from fbcc.basics.addresses import Address
from fbcc.basics.errors import BadInput, CannotWrite
from fbcc.storage import leases
from fbcc.storage.flocks import PARTIAL_SUFFIX, delete_stale_partials, open_locked


def to_path(address: str | os.PathLike[str]) -> Path:
    """Return an absolute path, or its stand-in for `s3://bucket/prefix`."""
    scheme, is_uri, _ = str(address).partition("://")
    if not is_uri:
        return Path(address).expanduser().absolute()
    if scheme != "s3":
        raise BadInput(f"{Address(str(address))}: only folders and s3:// are supported")
    if re.match(r"s3://([^/]*@|[^/]*:.*@)", str(address)):  # They would be taken for the bucket, and then stored.
        raise BadInput(f"{Address(str(address))}: give S3's keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    from upath import UPath

    return cast(Path, UPath(str(address), use_listings_cache=False))  # Other processes write here too.


def is_local(path: Path) -> bool:
    return isinstance(path, Path)


def is_in_ray_job() -> bool:
    """Return whether the working directory is a Ray job's uploaded copy, which Ray deletes afterwards."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ and "working_dir_files" in Path.cwd().parts


def is_job_upload(path: Path) -> bool:
    """Return whether `path` lies in a Ray job's working directory, so that Ray will delete it."""
    return is_in_ray_job() and is_local(path) and Path(os.path.normpath(path.absolute())).is_relative_to(Path.cwd())


def require_persistent(path: Path) -> None:
    if is_job_upload(path):
        raise BadInput(f"{path.name} would be lost with the job's working directory: give an absolute path or s3://")


def require_writable(path: Path) -> None:
    """Refuse a place for output before the work that would fill it."""
    require_persistent(path)
    if is_local(path):
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
            raise BadInput(f"cannot write a file at {path}")


@contextmanager
def errors_as_bad_input(path: Path, verb: str = "write to") -> Iterator[None]:
    """Report any error in the block as bad input. Use this for the first access to a path that the user named."""
    try:
        yield
    except BadInput:
        raise
    except Exception as error:  # S3's missing credentials and dead endpoints are not OSErrors.
        raise BadInput(f"cannot {verb} {path}: {getattr(error, 'strerror', None) or error}") from error


@contextmanager
def open_atomic(path: Path) -> Iterator[IO[bytes]]:
    """Open a local file that replaces `path` only if the block completes."""
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    with errors_as_cannot_write(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with open_locked(partial) as file:
            try:
                yield file
                file.flush()
                os.fsync(file.fileno())
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)


@contextmanager
def errors_as_cannot_write(path: Path) -> Iterator[None]:
    """Report an OSError in the block as a failure to write `path`. The error for a full disk names no file."""
    try:
        yield
    except OSError as error:
        raise CannotWrite(error.errno, error.strerror or str(error), str(path)) from error


def write(path: Path, content: bytes | str) -> None:
    """Write a file whole or not at all, with any folders that it needs."""
    content = content.encode() if isinstance(content, str) else content
    if not is_local(path):
        leases.require_held(path)
        path.write_bytes(content)  # An object appears only when its upload is complete.
        return
    delete_stale_partials(path.parent)
    with open_atomic(path) as file:
        file.write(content)


def link_or_copy(source: Path, path: Path) -> None:
    """Give `path` the content of `source`, as a hard link where the file system can."""
    if is_local(path):
        with suppress(OSError):
            path.unlink(missing_ok=True)
            return path.hardlink_to(source)
    write(path, source.read_bytes())


def remove_tree(folder: Path) -> None:
    """Delete a folder, if it exists, with all that it holds. Use this only on a folder that fbcc alone writes to."""
    if not folder.exists():
        return
    if is_local(folder):
        shutil.rmtree(folder)
    else:
        cast(Any, folder).rmdir(recursive=True)


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Make a private temporary folder. A killed process leaves it behind, so decoded images do not belong there."""
    with tempfile.TemporaryDirectory(prefix="fbcc-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)
