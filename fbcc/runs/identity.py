"""What a run, search or study is, so that a name never resumes something else."""

import socket
from pathlib import Path

from fbcc import storage
from fbcc.basics.errors import BadInput, RunFailed
from fbcc.config import code
from fbcc.config.keys import Flat, differences
from fbcc.migrations import workspaces as migrations

IDENTITY = "identity.json"
CODE = "code.json"


def has_begun(folder: Path) -> bool:
    return (folder / IDENTITY).exists()


def require_unchanged(folder: Path, identity: Flat, digests: code.Digests) -> None:
    """Refuse a folder whose work began with another identity, or with code that has since been edited."""
    if not has_begun(folder):
        return
    changes = differences(stored(folder), identity) or [f"{piece} was edited" for piece in edited_code(folder, digests)]
    if changes:
        raise BadInput(f"{folder.name} cannot resume, because {'; '.join(changes)}. Undo that, or use another name.")


def claim(folder: Path, identity: Flat, digests: code.Digests) -> None:
    """`require_unchanged`, and then record both. The caller has the folder to itself."""
    require_unchanged(folder, identity, digests)
    recorded = _recorded_code(folder) if has_begun(folder) else {}
    if not digests.items() <= recorded.items():
        storage.write_record(folder / CODE, recorded | digests)
    if not has_begun(folder):
        storage.write_record(folder / IDENTITY, identity)


def edited_code(folder: Path, digests: code.Digests) -> list[str]:
    return code.edited(_recorded_code(folder), digests)


def _recorded_code(folder: Path) -> code.Digests:
    """Formats 1 and 2 have none until they are resumed."""
    return storage.read_record(folder / CODE) if (folder / CODE).exists() else {}


def stored(folder: Path) -> Flat:
    return storage.read_record(folder / IDENTITY, migrations.identity)


def require_visible(folder: Path) -> None:
    """For a node that joined after the cluster was checked."""
    if not has_begun(folder):
        raise RunFailed(f"the node {socket.gethostname()} cannot see {folder}: use a shared folder or s3://")
