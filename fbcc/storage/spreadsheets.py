"""CSV for and from spreadsheets, in which text stays text."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from fbcc.basics.errors import BadInput
from fbcc.storage.files import refusing_errors

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def to_csv(rows: Iterable[Iterable[object]]) -> str:
    content = io.StringIO()
    csv.writer(content).writerows(map(_inert, row) for row in rows)
    return content.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell


def read_columns(file: Path, wanted: Sequence[str]) -> dict[int, list[str]]:
    """The cells under these headings, by the row number that a spreadsheet shows. Empty rows are left out."""
    text = read_text(file)
    text = text.partition("\n")[2] if text.lower().startswith("sep=") else text  # Excel's hint, which is no row.
    for delimiter in ",;\t":
        try:
            heading, *rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)) or [[]]
        except csv.Error as error:
            raise BadInput(f"{file} is not a CSV file: {error}") from error
        if set(wanted) <= set(heading := [cell.strip().lower() for cell in heading]):
            padded = {number: row + [""] * len(heading) for number, row in enumerate(rows, 2) if "".join(row).strip()}
            return {number: [_plain(row[heading.index(name)]) for name in wanted] for number, row in padded.items()}
    raise BadInput(f"{file} must be a CSV file whose first row has the columns {' and '.join(wanted)}")


def read_text(file: Path) -> str:
    from charset_normalizer import from_bytes

    with refusing_errors(file, "read"):
        text = from_bytes(file.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if text is None:
        raise BadInput(f"{file} is not text. Save it as CSV or plain text, in UTF-8")
    return str(text)


def _plain(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell
