"""Self-contained HTML pages, which share one style."""

from functools import cache
from pathlib import Path
from typing import Any

import jinja2

SHARED = Path(__file__).parent
"""The folder with the frame and the style that every page includes."""


def render(template: Path, **values: Any) -> bytes:
    """Fill in a template, which may include the files beside it. Every value is escaped."""
    return _load(template).render(values).encode(errors="replace")


@cache
def _load(template: Path) -> jinja2.Template:
    loader = jinja2.FileSystemLoader([template.parent, SHARED])
    return jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True).get_template(template.name)
