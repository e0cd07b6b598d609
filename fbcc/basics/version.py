"""Which code made a result."""

import hashlib
from functools import cache
from pathlib import Path

__version__ = "0.1.0"


@cache
def code_version() -> str:
    """The release and a digest of its source, which also tells edited checkouts and uploaded copies apart."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return f"{__version__}+{hashlib.sha256(b''.join(path.read_bytes() for path in sources)).hexdigest()[:12]}"
