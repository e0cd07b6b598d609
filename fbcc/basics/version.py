"""Which code made a result."""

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

__version__ = "0.4.0"
"""Raise it for every release. Work resumes under a later release, but not under an edited copy of the same one."""
EARLIER_VERSION = "0.1.0"
"""Of all that wrote formats 1 and 2, which did not record it."""

PACKAGE = Path(__file__).parents[1]
IMPORTED_AT = time.time()
LEARNING = (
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
SECTION = r"(\w*Settings|Section)"
"""The base of a class of settings."""


@cache
def code_version() -> str:
    """The release and a digest of its source, which tells edited copies apart. A checkout and its wheel agree."""
    searches_and_studies = [path for name in ("ablations", "tune") for path in _sources(roots.FOLDER / name)]
    rest = [path for path in _sources(PACKAGE) if path not in searches_and_studies]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in [*rest, *searches_and_studies]))
    return f"{__version__}+{digest.hexdigest()[:12]}"


@cache
def learning_digest() -> str:
    """Of the packages in LEARNING, without their settings' defaults, which each run stores in its plan."""
    return hashlib.sha256(b"".join(map(_without_defaults, _learning_sources()))).hexdigest()[:12]


def edited_since_import() -> bool:
    """Then this process may be running some of the old code and some of the new."""
    return any(IMPORTED_AT < path.stat().st_mtime <= time.time() for path in _learning_sources())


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


@cache
def _learning_sources() -> list[Path]:
    return [path for name in LEARNING for path in _sources(PACKAGE / name)]


def _without_defaults(file: Path) -> bytes:
    source = file.read_bytes()
    if not re.search(rf"\({SECTION}\):", source.decode()):
        return source
    lines = source.splitlines(keepends=True)
    for node in ast.parse(source).body:
        if isinstance(node, ast.ClassDef) and any(re.fullmatch(SECTION, ast.unparse(base)) for base in node.bases):
            for setting in node.body:
                if isinstance(setting, ast.AnnAssign):
                    lines[setting.lineno - 1] = b""
    return b"".join(lines)


def _sources(folder: Path) -> list[Path]:
    return sorted(folder.rglob("*.py"))
