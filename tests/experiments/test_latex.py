import re

from fbcc.reports.document import Document, Table
from fbcc.reports.latex import to_latex


def test_a_table_that_is_wider_than_a_page_goes_on_in_another_with_all_its_cells():
    header = ["trial", *(f"method.weights.setting{number}" for number in range(7))]
    row = ["first", *map(str, range(7))]
    text = to_latex(Document("search", "fbcc tune", [], [Table("Every trial", [header, row])], [], [], {}))
    headers, rows = (re.findall(rf"^{name} & (.*) \\\\$", text, re.MULTILINE) for name in ("trial", "first"))
    assert [each.count("&") + 1 for each in headers] == [3, 3, 1]
    assert " & ".join(headers).split(" & ") == header[1:] and " & ".join(rows).split(" & ") == row[1:]
    assert len(set(re.findall(r"label{(.*)}", text))) == 3
