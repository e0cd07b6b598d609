"""A data set of your own: fbcc train digits plugins=[examples/dataset.py] data.name=table data.path=labels.csv"""

import csv
from pathlib import Path

import fbcc


@fbcc.dataset("table")
def table(path: Path):
    """A CSV file with the columns `file` and `label`. Its images lie beside it."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    return [path.parent / row["file"] for row in rows], [row["label"] for row in rows]
