"""A report as HTML and Markdown, with its plots. Users' text stays text in each."""

import base64
import io
import re
import textwrap
import time
from collections.abc import Mapping, Sequence
from itertools import groupby, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from fbcc.basics.pages import render

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PAGE_FILE = "report.html"
TEMPLATE = Path(__file__).with_name("report.html.jinja")
PLOT_WIDTH = 5.5
"""The width of a plot, in inches. Its panels go one below another, so that all of it can be read on a phone."""


class Table(NamedTuple):
    title: str
    rows: list[list[str]]
    """The cells of each row. The first row is the header."""
    caption: str = ""
    """The text that a reader of the table alone needs."""
    groups: Sequence[str] = ()
    """The heading above each column, if several columns share some."""
    links: Mapping[str, str] = {}
    """The address that a row's name leads to, by that name."""

    @property
    def full_header(self) -> list[str]:
        """The header with the groups in it, for a format that has room for only one line."""
        return [f"{group} {name}".strip() for name, group in zip_longest(self.rows[0], self.groups, fillvalue="")]

    def list_spans(self) -> list[tuple[str, int]]:
        """List each group's heading, with the number of its columns."""
        return [(group, len(list(columns))) for group, columns in groupby(self.groups)] if any(self.groups) else []

    def select(self, columns: Sequence[int]) -> "Table":
        rows = [[row[column] for column in columns] for row in self.rows]
        return self._replace(rows=rows, groups=[self.groups[column] for column in columns] if self.groups else ())


class Plot(NamedTuple):
    name: str
    caption: str
    figure: "Figure"
    is_main: bool = False
    """Whether it is a result for a paper, and so goes into the LaTeX too."""

    @property
    def files(self) -> list[str]:
        return [f"{self.name}.svg", f"{self.name}.pdf"]

    def draw(self, extension: str) -> bytes:
        content = io.BytesIO()
        self.figure.savefig(content, format=extension)
        return content.getvalue()


class Strip(NamedTuple):
    """A row of pictures."""

    heading: str
    """The heading above it, unless it goes on under the last one."""
    caption: str
    pictures: list[bytes]
    """The content of each one's PNG file."""


class Document(NamedTuple):
    title: str
    command: str
    outcome: list[str]
    """The outcome, in plain sentences."""
    tables: list[Table]
    notes: list[str]
    plots: list[Plot]
    lists: dict[str, dict[str, str]]
    """The terms and their meanings under each heading."""
    strips: Sequence[Strip] = ()


def render_files(document: Document, extra_files: Mapping[str, str]) -> dict[str, bytes]:
    """Return the content of each of the report's files, by name. The page links all the others."""
    texts = {**extra_files, "report.md": to_markdown(document)}
    contents = {name: text.encode(errors="replace") for name, text in texts.items()}
    for plot in document.plots:
        contents |= {name: plot.draw(name.rpartition(".")[2]) for name in plot.files}
    return contents | {PAGE_FILE: render_page(document, contents)}


def render_page(document: Document, beside: Mapping[str, bytes] = {}, *, is_live: bool = False) -> bytes:
    """Return the page, with links to the files `beside` it. One that `is_live` keeps reloading itself."""
    svgs = {plot.name: beside.get(f"{plot.name}.svg") or plot.draw("svg") for plot in document.plots}
    page = document._replace(tables=list(map(_move_verdict_second, document.tables)))
    written = time.time() if is_live else None
    return render(TEMPLATE, **page._asdict(), files=list(beside), svgs=svgs, encode=_to_base64, written=written)


def _to_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _move_verdict_second(table: Table) -> Table:
    """Put the verdict beside its row's name, so that a narrow screen shows both."""
    first, *others = range(len(table.rows[0]))
    return table.select([first, *sorted(others, key=lambda column: table.rows[0][column] != "verdict")])


def to_description(document: Document, page: str = PAGE_FILE) -> str:
    """Return Markdown for the top of a run's page in MLflow. `page` is the artifact that holds the whole document."""
    blocks = [*map(escape_markdown, document.outcome), textwrap.indent(document.command, "    ")]
    return "\n\n".join([*filter(None, blocks), f"The artifact {page} has the rest."])


def to_markdown(document: Document) -> str:
    blocks = [f"# {escape_markdown(document.title)}", *map(escape_markdown, document.outcome)]
    for table in document.tables:
        header, *rows = (list(map(escape_markdown, row)) for row in (table.full_header, *table.rows[1:]))
        for row, (name, *_) in zip(rows, table.rows[1:], strict=True):
            row[0] = f"[{row[0]}]({table.links[name]})" if name in table.links else row[0]
        lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
        blocks += [f"## {escape_markdown(table.title)}", "\n".join(f"| {' | '.join(line)} |" for line in lines)]
        blocks.append(escape_markdown(table.caption))
    for plot in document.plots:
        blocks.append(f"![{escape_markdown(plot.caption)}]({plot.name}.svg)")
    blocks.append("\n".join(f"- {escape_markdown(note)}" for note in document.notes))
    for heading, entries in document.lists.items():
        items = [f"- {escape_markdown(f'{term}: {text}')}" for term, text in entries.items()]
        blocks += [f"## {heading}", "\n".join(items)]
    return "\n\n".join(blocks) + "\n"


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#~$])", r"\\\1", " ".join(text.split()))
