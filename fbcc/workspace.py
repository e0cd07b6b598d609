"""The folder that holds everything fbcc produces."""

import secrets
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fbcc import settings, storage
from fbcc.errors import BadInput

IDENTITY = "identity.json"


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def at(cls, place: str) -> "Workspace":
        """In a Ray job, a relative workspace lies in the home folder, where it outlives the job."""
        relative_in_job = storage.in_ray_job() and "://" not in place
        root = storage.location(Path.home() / Path(place).expanduser() if relative_in_job else place)
        if storage.is_local(root) and any(folder.is_file() for folder in (root, *root.parents)):
            raise BadInput(f"the workspace {root} must be a folder")
        return cls(root)

    def prepare(self) -> None:
        """Check that it can be written, and keep it out of git and of `ray job submit`'s upload."""
        with storage.refusing_errors(self.root):
            if not storage.is_local(self.root):
                storage.write_record(self.root / "workspace.json", {})
            elif not self.root.exists() or {path.name for path in self.root.iterdir()} <= {"cache"}:
                storage.write(self.root / ".gitignore", "*\n")

    @property
    def cache(self) -> Path:
        """Downloads and decoded images, always on this machine. Safe to delete."""
        return self.root / "cache" if storage.is_local(self.root) else Path.home() / ".cache" / "fbcc"

    @property
    def prefixes(self) -> Path:
        """Checkpoints that the runs of studies and searches share. Safe to delete."""
        return self.root / "prefixes"

    def run(self, name: str) -> Path:
        return self.root / "runs" / name

    def search(self, name: str) -> Path:
        return self.root / "searches" / name

    def study(self, name: str) -> Path:
        return self.root / "studies" / name


def new_name(stem: str) -> str:
    return f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


def require_unchanged(folder: Path, identity: dict[str, Any]) -> None:
    """Record what a run, search or study is; if the folder already holds one, refuse any difference."""
    path = folder / IDENTITY
    if not path.exists():
        storage.write_record(path, identity)
        return
    before = storage.read_record(path)
    if changed := settings.differences(before, identity):
        raise BadInput(f"{folder.name} cannot resume, because {'; '.join(changed)}. Undo that, or use another name.")
