"""The folder that holds everything fbcc produces."""

import secrets
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fbcc import settings, storage
from fbcc.errors import BadInput


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def at(cls, place: str) -> "Workspace":
        root = Path(place).expanduser().absolute()
        if any(folder.is_file() for folder in (root, *root.parents)):
            raise BadInput(f"the workspace {root} must be a folder")
        return cls(root)

    @property
    def cache(self) -> Path:
        """Downloads and decoded images. Safe to delete."""
        return self.root / "cache"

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
    path = folder / "identity.json"
    if not path.exists():
        storage.write_record(path, identity)
        return
    before = storage.read_record(path)
    if changed := settings.differences(before, identity):
        raise BadInput(f"{folder.name} cannot resume, because {'; '.join(changed)}. Undo that, or use another name.")
