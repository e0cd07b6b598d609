"""Which code made a result."""

import hashlib
import json
import subprocess
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from fbcc import roots

__version__ = "0.3.0"

PACKAGE = Path(__file__).parents[1]


@cache
def code_version() -> str:
    """The release and a digest of its source, which tells edited copies apart. A checkout and its wheel agree."""
    searches_and_studies = [path for name in ("ablations", "tune") for path in _sources(roots.FOLDER / name)]
    rest = [path for path in _sources(PACKAGE) if path not in searches_and_studies]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in [*rest, *searches_and_studies]))
    return f"{__version__}+{digest.hexdigest()[:12]}"


def commit() -> str | None:
    """The git commit of the checkout that this code lies in, or of the URL that it was installed from."""
    checkout = PACKAGE.parent
    with suppress(OSError, KeyError, subprocess.CalledProcessError, metadata.PackageNotFoundError):
        if (checkout / ".git").exists():
            command = ["git", "describe", "--always", "--dirty= with changes", "--exclude=*"]
            return subprocess.run(command, cwd=checkout, capture_output=True, text=True, check=True).stdout.strip()
        origin = json.loads(metadata.distribution("fbcc").read_text("direct_url.json") or "{}")
        return origin["vcs_info"]["commit_id"]
    return None


def _sources(folder: Path) -> list[Path]:
    return sorted(folder.rglob("*.py"))
