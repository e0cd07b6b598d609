"""Text and tables open as spreadsheets and editors save them."""

import csv
import io

import pytest

from fbcc import BadInput
from fbcc.storage.spreadsheets import read_columns, read_text, to_csv

WANTED = ["path", "name"]


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        file = tmp_path / "fixes.csv"
        file.write_bytes(text.encode(encoding))
        return file

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["", "xÄpfel.jpg\n", "path,name\r\na.jpg,€5\r\n", "crème brûlée", "“Œuf”"])
def test_text_is_read_as_it_was_typed(saved, text, encoding):
    assert read_text(saved(text, encoding)) == text


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("hint", [False, True])
def test_cells_are_found_whatever_the_dialect(saved, separator, quoting, newline, hint):
    text = io.StringIO(newline="")
    if hint:
        text.write(f"sep={separator}{newline}")
    rows = [["Name ", "size (cm, rough)", "PATH"], ["red, round", "3,5", "it's; a.jpg"], ["", " "], ["short"]]
    csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=newline).writerows(rows)
    assert read_columns(saved(text.getvalue()), WANTED) == {2: ["it's; a.jpg", "red, round"], 4: ["", "short"]}


@pytest.mark.parametrize("text", ["", "\n", "sep=;\n", "path\na.jpg\n", "path,label\n", "path|name\n", "a.jpg,cat\n"])
def test_a_table_without_the_columns_is_refused(saved, text):
    with pytest.raises(BadInput, match="first row has the columns path and name"):
        read_columns(saved(text), WANTED)


def test_a_file_that_is_not_text_is_refused(saved):
    with pytest.raises(BadInput, match="is not text"):
        read_text(saved("\x81\x8d\x90\xff", "latin-1"))


def test_a_formula_is_written_as_text_and_read_back_as_it_was(saved):
    text = to_csv([WANTED, ["-1.jpg", "=SUM(A1)"], ["'quoted", -1]])
    assert text.splitlines()[1:] == ["'-1.jpg,'=SUM(A1)", "'quoted,-1"]
    assert read_columns(saved(text), WANTED) == {2: ["-1.jpg", "=SUM(A1)"], 3: ["'quoted", "-1"]}


@pytest.mark.parametrize("text", ["path,name\na,pepper, red", "path,name,note\na,pepper, red,", "path;name\na;x;y"])
def test_a_separator_within_a_cell_is_refused(tmp_path, text):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(BadInput, match=r"row 2 of .* Put double quotes"):
        read_columns(tmp_path / "table.csv", ["path", "name"])
    (tmp_path / "table.csv").write_text('path,name\na,"pepper, red",')
    assert read_columns(tmp_path / "table.csv", ["path", "name"]) == {2: ["a", "pepper, red"]}
