"""`fbcc predict`: writing a saved model's predictions as a table, a gallery, and folders of the sorted files."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fbcc.basics.errors import BadInput
from fbcc.data.entries import list_entries_in_sources
from fbcc.data.images import archives
from fbcc.data.images.s3 import S3Path
from fbcc.model import folder as model_folder
from fbcc.model.model import Model
from fbcc.model.prediction import to_answers
from fbcc.photos import gallery
from fbcc.photos.gallery import PredictedFiles
from fbcc.photos.prediction import sorting
from fbcc.photos.prediction.predict import predict
from fbcc.runtime.placement import ScaleSettings
from fbcc.storage import outputs
from fbcc.storage.spreadsheets import FORMULA_STARTS, to_csv
from fbcc.storage.workspace import Workspace

log = logging.getLogger(__name__)

TableRows = list[dict[str, Any]]


@dataclass(frozen=True)
class PredictionPaths:
    """The files that `fbcc predict` reads, and those that it writes."""

    model_folder: Path
    sources: list[Path]
    table: Path | None = None
    gallery_file: Path | None = None
    sorted_folder: Path | None = None
    copy: bool = False
    """Whether the sorted folder gets copies instead of links."""


def predict_to_files(
    files: PredictionPaths, scale: ScaleSettings, *, skip_damaged: bool, fast: bool, cache_workspace: Workspace | None
) -> tuple[TableRows, list[str]]:
    """Predict and write the outputs. Return the table's rows, and a message for each table or folder written."""
    outputs.require_safe([files.table, files.gallery_file], files.model_folder, files.sources)
    if files.copy and not files.sorted_folder:
        raise BadInput("--copy goes with --sort-into DIR")
    if files.sorted_folder:
        sorting.require_outside_sources(files.sorted_folder, [*files.sources, files.model_folder])
    model = model_folder.load(files.model_folder)
    entries = list_entries_in_sources(files.sources)
    _require_suitable_entries(files, model, entries)

    predictions = predict(model, entries, scale, skip_damaged=skip_damaged, fast=fast, cache_workspace=cache_workspace)
    if not predictions:
        raise BadInput("none of the images can be read")
    predicted = [
        (Path(str(index)) if model.takes_embeddings else entries[index], prediction)
        for index, prediction in predictions.items()
    ]
    rows = _to_table_rows(model, predicted)
    messages = _write_outputs(files, model, predicted, rows)
    if unfamiliar := sum(bool(prediction.unfamiliar) for prediction in predictions.values()):
        log.info("%d of %d images resemble no cluster; see the column `unfamiliar`", unfamiliar, len(rows))
    return rows, messages


def format_csv(rows: TableRows) -> str:
    return to_csv([rows[0], *(row.values() for row in rows)])


def _require_suitable_entries(files: PredictionPaths, model: Model, entries: Any) -> None:
    if (files.gallery_file or files.sorted_folder) and model.takes_embeddings:
        raise BadInput("a gallery and --sort-into need images, and this is a model of embeddings")
    if not files.sorted_folder:
        return
    for entry in entries:
        if isinstance(entry, S3Path) or archives.find_enclosing_zip(entry):
            raise BadInput(
                f"--sort-into needs files on disk, and {entry} is not one: unpack or download the images first"
            )


def _write_outputs(files: PredictionPaths, model: Model, predicted: PredictedFiles, rows: TableRows) -> list[str]:
    messages = []
    if files.sorted_folder:
        names = sorting.make_folder_names({cluster.number: cluster.label for cluster in model.table.clusters})
        assignments = [
            (path, sorting.UNFAMILIAR if prediction.unfamiliar else names[prediction.cluster])
            for path, prediction in predicted
        ]
        sorting.sort_into(files.sorted_folder, assignments, copy=files.copy)
        messages.append(f"{'Copied' if files.copy else 'Linked'} {len(rows):,} files into {files.sorted_folder}")
    if files.table:
        is_parquet = files.table.suffix.lower() == ".parquet"
        content = _to_parquet(rows) if is_parquet else format_csv(rows).encode(errors="surrogateescape")
        outputs.write(files.table, content)
        messages.append(f"Wrote {len(rows):,} predictions to {files.table}")
    if files.gallery_file:
        title = gallery.make_title(files.sources)
        content = gallery.render_page(title, predicted, model, files.model_folder, files.gallery_file)
        outputs.write(files.gallery_file, content)
    return messages


def _to_table_rows(model: Model, predicted: PredictedFiles) -> TableRows:
    paths, predictions = zip(*predicted, strict=True)
    return [
        {"path": _escape_formula(path)} | answer | {"confidence": round(answer["confidence"], 4)}
        for path, answer in zip(paths, to_answers(model, predictions), strict=True)
    ]


def _escape_formula(path: Path) -> str:
    """Return text that still works as the path, but that no spreadsheet takes for a formula."""
    return f"./{path}" if str(path).startswith(FORMULA_STARTS) else str(path)


def _to_parquet(rows: TableRows) -> bytes:
    import pandas as pd

    # Parquet's text must be UTF-8, so any other byte in a path is written as an escape.
    escaped = [row | {"path": os.fsencode(row["path"]).decode(errors="backslashreplace")} for row in rows]
    return pd.DataFrame(escaped).astype({"unfamiliar": "boolean"}).to_parquet(compression=None)
