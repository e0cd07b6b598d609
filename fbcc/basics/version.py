"""The release, and digests that identify the code that made a result."""

import ast
import hashlib
import json
import re
import subprocess
import time
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from fbcc import roots

__version__ = "0.5.0"
"""The release. Raise it for each one: work resumes under a later release, but not under an edited copy of its own."""
EARLIER_VERSION = "0.1.0"
"""The version given to every release that wrote format 1 or 2, because those did not record one."""

PACKAGE = Path(__file__).parents[1]
IMPORTED_AT = time.time()
LEARNING_PACKAGES = (
    "assigners",
    "basics",
    "clustering",
    "data",
    "evaluation",
    "losses",
    "methods",
    "migrations",
    "model",
    "networks",
    "training",
)
"""The packages that decide what a run learns and how it scores."""
SETTINGS_BASE = r"(\w*Settings|Section)"
"""The pattern that a settings class's base matches."""


@cache
def code_version() -> str:
    """Return the release and a digest of its source, which tells edited copies apart. A checkout and wheel agree."""
    searches_and_studies = [path for name in ("ablations", "tune") for path in _list_sources(roots.FOLDER / name)]
    rest = [path for path in _list_sources(PACKAGE) if path not in searches_and_studies]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in [*rest, *searches_and_studies]))
    return f"{__version__}+{digest.hexdigest()[:12]}"


@cache
def learning_digest() -> str:
    """Digest the LEARNING_PACKAGES, without their settings' defaults, which each run stores in its plan."""
    return hashlib.sha256(b"".join(map(_read_without_defaults, _list_learning_sources()))).hexdigest()[:12]


def is_edited_since_import() -> bool:
    """Return whether a source file changed after the import, so that this process may mix old and new code."""
    return any(IMPORTED_AT < path.stat().st_mtime <= time.time() for path in _list_learning_sources())


def find_git_commit() -> str | None:
    """Return the git commit of the checkout that this code lies in, or of the URL that it was installed from."""
    checkout = PACKAGE.parent
    with suppress(OSError, KeyError, subprocess.CalledProcessError, metadata.PackageNotFoundError):
        if (checkout / ".git").exists():
            command = ["git", "describe", "--always", "--dirty= with changes", "--exclude=*"]
            return subprocess.run(command, cwd=checkout, capture_output=True, text=True, check=True).stdout.strip()
        origin = json.loads(metadata.distribution("fbcc").read_text("direct_url.json") or "{}")
        return origin["vcs_info"]["commit_id"]
    return None


@cache
def _list_learning_sources() -> list[Path]:
    return [path for name in LEARNING_PACKAGES for path in _list_sources(PACKAGE / name)]


def _read_without_defaults(file: Path) -> bytes:
    source = file.read_bytes()
    if not re.search(rf"\({SETTINGS_BASE}\):", source.decode()):
        return source
    lines = source.splitlines(keepends=True)
    for node in ast.parse(source).body:
        if not isinstance(node, ast.ClassDef):
            continue
        if any(re.fullmatch(SETTINGS_BASE, ast.unparse(base)) for base in node.bases):
            for setting in node.body:
                if isinstance(setting, ast.AnnAssign):
                    lines[setting.lineno - 1] = b""
    return b"".join(lines)


def _list_sources(folder: Path) -> list[Path]:
    return sorted(folder.rglob("*.py"))
