"""The report of a search or study as HTML, Markdown and LaTeX, with its plots. Users' text stays text in each."""

import base64
import io
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from fbcc.basics.pages import render

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TEMPLATE = Path(__file__).with_name("report.html.jinja")
LATEX_ESCAPES = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
LATEX_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}", "\n": " "}
LATEX_ESCAPES |= {character: "\\" + character for character in "&%$#_{}"}
PLOT_WIDTH = 5.5
"""The width of a plot, in inches. Its panels go one below another, so that all of it can be read on a phone."""
SCREEN_ONLY_COLUMNS = ("verdict", "detectable", "seeds to settle")
"""The columns that repeat p or guide the next study, and would make a table wider than a page."""
PAGE_WIDTH, COLUMN_GAP = 88, 2
"""The width of a page of LaTeX's article class, and the gap between columns, in characters of a table's type."""


class Table(NamedTuple):
    title: str
    rows: list[list[str]]
    """The cells of each row. The first row is the header."""
    caption: str = ""
    """The text that a reader of the table alone needs."""


class Plot(NamedTuple):
    name: str
    caption: str
    figure: "Figure"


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


def render_files(document: Document, extra_files: Mapping[str, str]) -> dict[str, bytes]:
    """Return the content of each of the report's files, by name. The page links all the others."""
    texts = {**extra_files, "report.md": to_markdown(document), "report.tex": to_latex(document)}
    contents = {name: text.encode(errors="replace") for name, text in texts.items()}
    for plot in document.plots:
        for extension in ("svg", "pdf"):
            content = io.BytesIO()
            plot.figure.savefig(content, format=extension)
            contents[f"{plot.name}.{extension}"] = content.getvalue()
    svgs = {plot.name: base64.b64encode(contents[f"{plot.name}.svg"]).decode() for plot in document.plots}
    page = document._replace(tables=list(map(_move_verdict_second, document.tables)))
    return contents | {"report.html": render(TEMPLATE, **page._asdict(), downloads=list(texts), drawn=svgs)}


def _move_verdict_second(table: Table) -> Table:
    """Put the verdict beside its row's name, so that a narrow screen shows both."""
    first, *others = range(len(table.rows[0]))
    order = [first, *sorted(others, key=lambda column: table.rows[0][column] != "verdict")]
    return table._replace(rows=[[row[column] for column in order] for row in table.rows])


def to_description(document: Document) -> str:
    """Return Markdown for the top of the experiment's page in MLflow."""
    command = "\n".join(f"    {line}" for line in document.command.splitlines())
    return "\n\n".join([*map(escape_markdown, document.outcome), command, "The artifact report.html has the rest."])


def to_markdown(document: Document) -> str:
    blocks = [f"# {escape_markdown(document.title)}", *map(escape_markdown, document.outcome)]
    for table in document.tables:
        header, *rows = (list(map(escape_markdown, row)) for row in table.rows)
        lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
        blocks += [f"## {escape_markdown(table.title)}", "\n".join(f"| {' | '.join(line)} |" for line in lines)]
    blocks.append("\n".join(f"- {escape_markdown(note)}" for note in document.notes))
    for heading, entries in document.lists.items():
        items = [f"- {escape_markdown(f'{term}: {text}')}" for term, text in entries.items()]
        blocks += [f"## {heading}", "\n".join(items)]
    return "\n\n".join(blocks) + "\n"


def to_latex(document: Document) -> str:
    def escape(cell: str) -> str:
        return re.sub(r"(?<![\w=])-(?=\d)", "$-$", cell.translate(str.maketrans(LATEX_ESCAPES)))

    comments = [r"Needs \usepackage{booktabs}.", document.command, *document.notes]
    lines = [f"% {' '.join(comment.split())}" for comment in comments]
    for table in (piece for full_table in document.tables for piece in _split_for_print(full_table)):
        header, *rows = (" & ".join(map(escape, row)) + r" \\" for row in table.rows)
        label = re.sub(r"[^a-z0-9]+", "-", f"{document.title} {table.title}".lower()).strip("-")
        lines += ["", r"\begin{table}", r"\centering\footnotesize\setlength{\tabcolsep}{4pt}"]
        lines += [rf"\caption{{{escape(table.caption or table.title)}}}", rf"\label{{tab:{label}}}"]
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(table.rows[0]) - 1)}}}", r"\toprule", header, r"\midrule"]
        lines += [*rows, r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def _split_for_print(table: Table) -> Iterator[Table]:
    """Move the columns that a page has no room for to further tables, which repeat the rows' names."""
    names, *columns = (column for column in zip(*table.rows, strict=True) if column[0] not in SCREEN_ONLY_COLUMNS)
    pieces = [[names]]
    for column in columns:
        width = sum(max(map(len, cells)) + COLUMN_GAP for cells in (*pieces[-1], column))
        if width > PAGE_WIDTH and len(pieces[-1]) > 1:
            pieces.append([names])
        pieces[-1].append(column)
    for number, piece in enumerate(pieces, 1):
        rows = [list(row) for row in zip(*piece, strict=True)]
        yield table._replace(rows=rows) if number == 1 else Table(f"{table.title}, part {number}", rows)


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#~$])", r"\\\1", " ".join(text.split()))
