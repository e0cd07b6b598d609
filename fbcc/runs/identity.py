"""Reading what a run, search or study stored about itself. `key.RunKey` writes it."""

import socket
from pathlib import Path

from fbcc import storage
from fbcc.basics.errors import RunFailed
from fbcc.config.keys import Flat
from fbcc.migrations import workspaces as migrations

IDENTITY = "identity.json"
REMOVING = "removing.json"
"""The mark that `fbcc rm` leaves in a folder until it has emptied it."""


def has_begun(folder: Path) -> bool:
    return (folder / IDENTITY).exists()


def is_half_removed(folder: Path) -> bool:
    return (folder / REMOVING).exists()


def read_identity(folder: Path) -> Flat:
    return storage.read_record(folder / IDENTITY, migrations.identity)


def require_visible(folder: Path) -> None:
    """Refuse to work on a node that cannot see the folder. It may have joined after the cluster was checked."""
    if not has_begun(folder):
        raise RunFailed(f"the node {socket.gethostname()} cannot see {folder}: use a shared folder or s3://")
