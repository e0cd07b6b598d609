"""The report of a search or study as LaTeX, to be input into a paper. Users' text stays text in it."""

import re
from collections.abc import Iterator
from itertools import groupby

from fbcc.reports.document import Document, Plot, Table

ESCAPES = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}", "\n": " "}
ESCAPES |= {"†": r"\dag{}"} | {character: "\\" + character for character in "&%$#_{}"}
SCREEN_ONLY_COLUMNS = ("verdict", "detectable", "seeds to settle", "tuned to")
"""The columns that repeat p or another table, or guide the next study, and would make a table wider than a page."""
PAGE_WIDTH, SMALL_TYPE_WIDTH, COLUMN_GAP = 88, 104, 2
"""The width of a page of LaTeX's article class, in characters of a table's type and of a smaller one."""
WRAPPED_WIDTH = 50
"""The width of a column whose cells are broken into lines."""


def to_latex(document: Document) -> str:
    comments = [r"Needs \usepackage{booktabs}. With graphicx, it has any curves too.", document.command]
    blocks = ["\n".join(f"% {' '.join(comment.split())}" for comment in comments)]
    blocks += [_format_table(piece, document.title) for table in document.tables for piece in _split_for_print(table)]
    blocks += [_format_figure(plot) for plot in document.plots if plot.is_main]
    notes = [rf"\item {_escape(note)}" for note in [*document.outcome, *document.notes]]
    if notes:
        blocks.append("\n".join([r"\begin{itemize}\footnotesize\sloppy", *notes, r"\end{itemize}"]))
    return "\n\n".join(blocks) + "\n"


def _format_table(table: Table, document_title: str) -> str:
    header, *rows = (" & ".join(map(_escape, row)) + r" \\" for row in table.rows)
    label = re.sub(r"[^a-z0-9]+", "-", f"{document_title} {table.title}".lower()).strip("-")
    _, *widths = (max(map(len, column)) for column in zip(*table.rows, strict=True))
    wrapped = r"p{0.5\linewidth}"
    alignment = "l" + "".join(wrapped if width > WRAPPED_WIDTH else "r" for width in widths)
    size, gap = (r"\scriptsize", 2) if _measure(table) > PAGE_WIDTH else (r"\footnotesize", 4)
    lines = [r"\begin{table}[htbp]", rf"\centering{size}\setlength{{\tabcolsep}}{{{gap}pt}}"]
    lines += [rf"\caption{{{_escape(table.caption or table.title)}}}", rf"\label{{tab:{label}}}"]
    lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule"]
    if spans := [rf"\multicolumn{{{count}}}{{c}}{{{_escape(group)}}}" for group, count in table.list_spans()]:
        lines.append(" & ".join(spans) + r" \\")
    return "\n".join([*lines, header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", r"\end{table}"])


def _format_figure(plot: Plot) -> str:
    picture = rf"\includegraphics[width=0.8\linewidth,height=0.8\textheight,keepaspectratio]{{{{{plot.name}}}.pdf}}"
    figure = [r"\begin{figure}[htbp]\centering", picture, rf"\caption{{{_escape(plot.caption)}.}}", r"\end{figure}"]
    return "\n".join([rf"\ifdefined\includegraphics\IfFileExists{{{plot.name}.pdf}}{{", *figure, r"}{}\fi"])


def _split_for_print(table: Table) -> Iterator[Table]:
    """Move the columns that a page has no room for to further tables, which repeat the rows' names."""
    if table.groups:  # Three data sets then fit on a page, with their rank.
        table = table._replace(rows=[[cell.replace(" ± ", "±") for cell in row] for row in table.rows])
    columns = [column for column, name in enumerate(table.rows[0]) if column and name not in SCREEN_ONLY_COLUMNS]
    units = groupby(columns, lambda column: table.groups[column] if any(table.groups) else column)
    pieces, limit = [[0]], SMALL_TYPE_WIDTH if table.groups else PAGE_WIDTH
    for unit in (list(together) for _, together in units):
        if _measure(table.select(pieces[-1] + unit)) > limit and len(pieces[-1]) > 1:
            pieces.append([0])
        pieces[-1] += unit
    first, *others = map(table.select, pieces)
    yield first
    for number, piece in enumerate(others, 2):
        yield piece._replace(title=f"{table.title}, part {number}", caption="")


def _measure(table: Table) -> int:
    return sum(min(max(map(len, column)), WRAPPED_WIDTH) + COLUMN_GAP for column in zip(*table.rows, strict=True))


def _escape(text: str) -> str:
    return re.sub(r"(?<![\w=])-(?=\d)", "$-$", text.translate(str.maketrans(ESCAPES)))
