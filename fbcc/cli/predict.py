"""`fbcc predict`."""

import logging
from pathlib import Path

import torch

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.cli.console import Output
from fbcc.data.inputs import listed
from fbcc.model import folder as model_folder
from fbcc.model.prediction import predict_entries
from fbcc.pages import gallery
from fbcc.storage.spreadsheets import FORMULA_STARTS, to_csv

log = logging.getLogger(__name__)

COLUMNS = ["path", "task", "cluster", "confidence", "unfamiliar"]


def run(folder: Path, source: Path, out: Path | None, page: Path | None, skip_damaged: bool, output: Output) -> None:
    for target in filter(None, (out, page)):
        storage.require_writable(target)
    model = model_folder.load(folder).move_to(torch.device("cuda" if torch.cuda.is_available() else "cpu"))
    classes = model.classes
    if page and model.shape.embedded:
        raise BadInput("a gallery needs images, and this is a model of embeddings")
    entries = listed(source)
    paths = [Path(str(index)) for index in range(len(entries))] if model.shape.embedded else entries
    found = [(paths[index], each) for index, each in predict_entries(model, entries, skip_damaged).items()]

    rows = [[_inert(path), each.task, each.cluster, round(each.confidence, 4), each.unfamiliar] for path, each in found]
    columns = [*COLUMNS, "class"] if classes else COLUMNS
    if classes:
        rows = [[*row, classes[each.cluster]] for row, (_, each) in zip(rows, found, strict=True)]
    text = to_csv([columns, *rows])
    if out:
        storage.write(out, text.encode(errors="surrogateescape"))
    if page:
        storage.write(page, gallery.page(str(source), found, classes))
    if unfamiliar := sum(bool(each.unfamiliar) for _, each in found):
        log.info("%d of %d images resemble no cluster; see the column `unfamiliar`", unfamiliar, len(found))
    document = {"predictions": [dict(zip(columns, row, strict=True)) for row in rows]}
    output.result(document, f"Wrote {len(rows):,} predictions to {out}" if out else text.rstrip())


def _inert(path: Path) -> str:
    """Still a working path, but not one that a spreadsheet takes for a formula."""
    return f"./{path}" if str(path).startswith(FORMULA_STARTS) else str(path)
