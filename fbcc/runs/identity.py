"""What a run, search or study is, so that a name never resumes something else."""

import socket
from pathlib import Path

from fbcc import storage
from fbcc.basics.errors import BadInput, RunFailed
from fbcc.config.keys import Flat, differences
from fbcc.model.migrations import workspaces as migrations

IDENTITY = "identity.json"


def has_begun(folder: Path) -> bool:
    return (folder / IDENTITY).exists()


def require_unchanged(folder: Path, identity: Flat) -> None:
    """Record `identity`; if the folder already holds one, refuse any difference."""
    if not has_begun(folder):
        storage.write_record(folder / IDENTITY, identity)
    elif changed := differences(stored(folder), identity):
        raise BadInput(f"{folder.name} cannot resume, because {'; '.join(changed)}. Undo that, or use another name.")


def stored(folder: Path) -> Flat:
    return storage.read_record(folder / IDENTITY, migrations.identity)


def require_visible(folder: Path) -> None:
    """For a node that joined after the cluster was checked."""
    if not has_begun(folder):
        raise RunFailed(f"the node {socket.gethostname()} cannot see {folder}: use a shared folder or s3://")
