"""The folder that holds everything fbcc produces."""

import os
import secrets
import time
from dataclasses import dataclass
from pathlib import Path

from fbcc import storage
from fbcc.basics.errors import BadInput


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def locate(cls, location: str | os.PathLike[str] | None) -> "Workspace":
        """Return the workspace at `location`, or else at FBCC_WORKSPACE, or else in `fbcc-runs`.

        In a Ray job, a relative workspace lies in the home folder, where it outlives the job.
        """
        location = str(location or os.environ.get("FBCC_WORKSPACE") or "fbcc-runs")
        if storage.is_in_ray_job() and "://" not in location:
            location = Path.home() / Path(location).expanduser()
        root = storage.to_path(location)
        if storage.is_local(root) and any(folder.is_file() for folder in (root, *root.parents)):
            raise BadInput(f"the workspace {root} must be a folder")
        return cls(root)

    def require_present(self) -> None:
        if not self.root.is_dir():
            raise BadInput(f"there is no workspace at {self.root}: train something first, or pass --workspace")

    def prepare(self) -> None:
        """Check that the workspace can be written, and keep it out of git and of `ray job submit`'s upload."""
        with storage.errors_as_bad_input(self.root):
            if not storage.is_local(self.root):
                storage.write_record(self.root / "workspace.json", {})
            elif not self.root.exists() or {path.name for path in self.root.iterdir()} <= {"cache"}:
                storage.write(self.root / ".gitignore", "*\n")

    @property
    def cache(self) -> Path:
        """The folder for downloads and decoded images. It is always on this machine, and is safe to delete."""
        return self.root / "cache" if storage.is_local(self.root) else Path.home() / ".cache" / "fbcc"

    @property
    def prefixes(self) -> Path:
        """The folder for the checkpoints that the runs of studies and searches share. It is safe to delete."""
        return self.root / "prefixes"

    def run_folder(self, name: str) -> Path:
        return self.root / "runs" / name

    def search_folder(self, name: str) -> Path:
        return self.root / "searches" / name

    def study_folder(self, name: str) -> Path:
        return self.root / "studies" / name


def generate_name(stem: str) -> str:
    """Generate a name for a run. Its random part comes first, because MLflow's table cuts a name's end off."""
    return f"{secrets.token_hex(2)}-{stem}-{time.strftime('%Y%m%d-%H%M%S')}"
