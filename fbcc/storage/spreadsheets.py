"""Reading users' text files and tables, and writing CSV in which text stays text."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from fbcc.basics.errors import BadInput
from fbcc.storage.files import errors_as_bad_input

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
"""The encodings to try, in order of preference. Nearly any bytes are valid Windows-1252."""
SEPARATORS = "\t;,"
"""The separators to try, in order of preference. A comma is the likeliest to be part of a heading."""


def to_csv(rows: Iterable[Iterable[object]]) -> str:
    content = io.StringIO()
    csv.writer(content).writerows(map(_escape_formula, row) for row in rows)
    return content.getvalue()


def read_text(file: Path) -> str:
    """Read a file in UTF-8, in UTF-16 with a byte order mark, or in Windows-1252."""
    from charset_normalizer import from_bytes

    with errors_as_bad_input(file, "read"):
        content = file.read_bytes()
    decodings = from_bytes(content, cp_isolation=ENCODINGS, threshold=1)
    if not decodings:
        raise BadInput(f"{file} is not text. Save it as CSV or plain text, in UTF-8")
    # Not `decodings.best()`, which takes some short UTF-8 files for Windows-1252.
    return str(min(decodings, key=lambda decoding: ENCODINGS.index(decoding.encoding)))


def read_columns(file: Path, required: Sequence[str], optional: Sequence[str] = ()) -> dict[int, list[str]]:
    """Return the cells under these headings, by the row number that a spreadsheet shows. Empty rows are left out."""
    requirement = f"{file} must be a CSV file whose first row has the columns {' and '.join(required)}"
    try:
        rows = _read_rows(read_text(file))
    except csv.Error as error:
        raise BadInput(f"{requirement} ({error})") from error
    headings = [cell.strip().lower() for cell in rows[0]] if rows else []
    if not set(required) <= set(headings):
        raise BadInput(requirement)

    cells = {}
    for number, row in enumerate(rows[1:], start=2):
        if not "".join(row).strip():
            continue
        # A separator within a cell pushes the rest along. Only after the last required cell is an empty one harmless.
        extra = row[len(headings) :]
        if "".join(extra).strip() or (extra and headings[-1] not in required):
            raise BadInput(
                f"row {number} of {file} has {len(row)} cells under {len(headings)} headings. "
                'Put double quotes around any cell that holds the separator, as in "pepper, red"'
            )
        by_heading = dict(reversed(list(zip(headings, row, strict=False))))
        cells[number] = [_unescape_formula(by_heading.get(heading, "")) for heading in [*required, *optional]]
    return cells


def _read_rows(text: str) -> list[list[str]]:
    """Split a table into cells. Its first line shows the separator: the headings, or Excel's `sep=` hint."""
    lines = io.StringIO(text, newline="")
    first_line = lines.readline()
    if not first_line.lower().startswith("sep="):
        lines.seek(0)
    sniffer = csv.Sniffer()
    sniffer.preferred = list(SEPARATORS)
    has_one_column = not set(first_line) & set(SEPARATORS)
    separator = "," if has_one_column else sniffer.sniff(first_line, SEPARATORS).delimiter
    return list(csv.reader(lines, delimiter=separator))


def _escape_formula(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell


def _unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell
