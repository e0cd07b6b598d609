"""Self-contained HTML pages, which share one style."""

from pathlib import Path
from typing import Any

import jinja2

SHARED = Path(__file__).parent
"""The folder with the frame and the style that every page includes."""


def render(template: Path, **values: Any) -> bytes:
    """Fill in a template, which may include the files beside it. Every value is escaped."""
    loader = jinja2.FileSystemLoader([template.parent, SHARED])
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    return environment.get_template(template.name).render(values).encode(errors="replace")
