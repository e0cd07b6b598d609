"""What a run, search or study is, so that a name never resumes something else."""

import socket
from pathlib import Path

from fbcc import storage
from fbcc.basics.errors import BadInput, RunFailed
from fbcc.config.keys import Flat, differences
from fbcc.model.migrations import plans as migrations

IDENTITY = "identity.json"


def require_unchanged(folder: Path, identity: Flat) -> None:
    """Record `identity`; if the folder already holds one, refuse any difference."""
    path = folder / IDENTITY
    if not path.exists():
        storage.write_record(path, identity)
    elif changed := differences(stored(folder), identity):
        raise BadInput(f"{folder.name} cannot resume, because {'; '.join(changed)}. Undo that, or use another name.")


def stored(folder: Path) -> Flat:
    return storage.read_record(folder / IDENTITY, migrations.identity)


def require_visible(folder: Path) -> None:
    """For a node that joined after the cluster was checked."""
    if not (folder / IDENTITY).exists():
        raise RunFailed(f"the node {socket.gethostname()} cannot see {folder}: use a shared folder or s3://")


def format_of(folder: Path | None) -> int:
    """The format in which the work in `folder` began: today's, if it has not."""
    if not (folder and (folder / IDENTITY).exists()):
        return storage.FORMAT
    return storage.read_record(folder / IDENTITY, lambda record, version: {"format": version})["format"]
