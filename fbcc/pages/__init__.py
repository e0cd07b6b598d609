"""Self-contained HTML pages, which share one style."""

from typing import Any

import jinja2

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader(__name__, ""), autoescape=True, trim_blocks=True)


def render(template: str, **values: Any) -> bytes:
    return _TEMPLATES.get_template(f"{template}.html.jinja").render(values).encode(errors="replace")
