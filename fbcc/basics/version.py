"""Which code made a result."""

import hashlib
import json
import subprocess
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

__version__ = "0.1.0"


@cache
def code_version() -> str:
    """The release and a digest of its source, which also tells edited checkouts and uploaded copies apart."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return f"{__version__}+{hashlib.sha256(b''.join(path.read_bytes() for path in sources)).hexdigest()[:12]}"


def commit() -> str | None:
    """Of the checkout that this code lies in, or of the git URL that it was installed from."""
    root = Path(__file__).parents[2]
    with suppress(OSError, KeyError, subprocess.CalledProcessError, metadata.PackageNotFoundError):
        if (root / ".git").exists():
            words = ["git", "describe", "--always", "--dirty= with changes", "--exclude=*"]
            return subprocess.run(words, cwd=root, capture_output=True, text=True, check=True).stdout.strip()
        return json.loads(metadata.distribution("fbcc").read_text("direct_url.json") or "{}")["vcs_info"]["commit_id"]
    return None
