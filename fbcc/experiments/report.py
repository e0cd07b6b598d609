"""The report of a search or study as HTML, Markdown and LaTeX, with its plots. Users' text stays text in each."""

import base64
import io
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from fbcc.basics.pages import render

TEMPLATE = Path(__file__).with_name("report.html.jinja")
if TYPE_CHECKING:
    from matplotlib.figure import Figure

LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}", "\n": " "}
LATEX |= {character: "\\" + character for character in "&%$#_{}"}
PLOT_WIDTH = 5.5
"""In inches. A plot's panels go one below another, so that all of it can be read on a phone."""
NOT_FOR_PRINT = ("verdict", "detectable", "seeds to settle")
"""Columns that repeat p or guide the next study, and would make a table wider than a page."""
PAGE_WIDTH, COLUMN_GAP = 88, 2
"""In characters of a table's type, on a page of LaTeX's article class."""


class Table(NamedTuple):
    title: str
    rows: list[list[str]]
    """The header first."""
    caption: str = ""
    """What a reader of the table alone needs."""


class Plot(NamedTuple):
    name: str
    caption: str
    figure: "Figure"


class Document(NamedTuple):
    title: str
    command: str
    outcome: list[str]
    """In plain sentences."""
    tables: list[Table]
    notes: list[str]
    plots: list[Plot]
    lists: dict[str, dict[str, str]]
    """Terms and their meanings, by heading."""


def files(document: Document, more: Mapping[str, str]) -> dict[str, bytes]:
    """By name. The page links all the others, `more` included."""
    texts = {**more, "report.md": markdown(document), "report.tex": latex(document)}
    contents = {name: text.encode(errors="replace") for name, text in texts.items()}
    for plot in document.plots:
        for kind in ("svg", "pdf"):
            plot.figure.savefig(content := io.BytesIO(), format=kind)
            contents[f"{plot.name}.{kind}"] = content.getvalue()
    drawn = {plot.name: base64.b64encode(contents[f"{plot.name}.svg"]).decode() for plot in document.plots}
    for_the_screen = document._replace(tables=list(map(_verdict_second, document.tables)))
    return contents | {"report.html": render(TEMPLATE, **for_the_screen._asdict(), downloads=list(texts), drawn=drawn)}


def _verdict_second(table: Table) -> Table:
    """Beside its row's name, so that a narrow screen shows both."""
    first, *others = range(len(table.rows[0]))
    order = [first, *sorted(others, key=lambda column: table.rows[0][column] != "verdict")]
    return table._replace(rows=[[row[column] for column in order] for row in table.rows])


def description(document: Document) -> str:
    """In Markdown, for the top of its page in MLflow."""
    command = "\n".join(f"    {line}" for line in document.command.splitlines())
    return "\n\n".join([*map(marked_down, document.outcome), command, "The artifact report.html has the rest."])


def markdown(document: Document) -> str:
    parts = [f"# {marked_down(document.title)}", *map(marked_down, document.outcome)]
    for table in document.tables:
        header, *rows = (list(map(marked_down, row)) for row in table.rows)
        lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
        parts += [f"## {marked_down(table.title)}", "\n".join(f"| {' | '.join(line)} |" for line in lines)]
    parts.append("\n".join(f"- {marked_down(note)}" for note in document.notes))
    for heading, entries in document.lists.items():
        parts += [f"## {heading}", "\n".join(f"- {marked_down(f'{term}: {text}')}" for term, text in entries.items())]
    return "\n\n".join(parts) + "\n"


def latex(document: Document) -> str:
    def text(cell: str) -> str:
        return re.sub(r"(?<![\w=])-(?=\d)", "$-$", cell.translate(str.maketrans(LATEX)))

    comments = [r"Needs \usepackage{booktabs}.", document.command, *document.notes]
    lines = [f"% {' '.join(comment.split())}" for comment in comments]
    for table in (piece for whole in document.tables for piece in _for_print(whole)):
        header, *rows = (" & ".join(map(text, row)) + r" \\" for row in table.rows)
        label = re.sub(r"[^a-z0-9]+", "-", f"{document.title} {table.title}".lower()).strip("-")
        lines += ["", r"\begin{table}", r"\centering\footnotesize\setlength{\tabcolsep}{4pt}"]
        lines += [rf"\caption{{{text(table.caption or table.title)}}}", rf"\label{{tab:{label}}}"]
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(table.rows[0]) - 1)}}}", r"\toprule", header, r"\midrule"]
        lines += [*rows, r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def _for_print(table: Table) -> Iterator[Table]:
    """Columns that a page has no room for go on in another table, which repeats the rows' names."""
    names, *columns = (column for column in zip(*table.rows, strict=True) if column[0] not in NOT_FOR_PRINT)
    pieces = [[names]]
    for column in columns:
        width = sum(max(map(len, each)) + COLUMN_GAP for each in (*pieces[-1], column))
        if width > PAGE_WIDTH and len(pieces[-1]) > 1:
            pieces.append([names])
        pieces[-1].append(column)
    for number, piece in enumerate(pieces, 1):
        rows = [list(row) for row in zip(*piece, strict=True)]
        yield table._replace(rows=rows) if number == 1 else Table(f"{table.title}, part {number}", rows)


def marked_down(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#~$])", r"\\\1", " ".join(text.split()))
