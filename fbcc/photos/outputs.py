"""Where `fbcc predict` puts its predictions: a table, a gallery, and folders of the sorted files."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fbcc.basics.errors import BadInput
from fbcc.data.images import archives
from fbcc.data.images.s3 import S3Path
from fbcc.model.model import Model
from fbcc.model.prediction import Prediction, answers
from fbcc.photos import gallery, sorting
from fbcc.storage import outputs
from fbcc.storage.spreadsheets import FORMULA_STARTS, to_csv

Predicted = Sequence[tuple[Path, Prediction]]


@dataclass(frozen=True)
class Outputs:
    model_folder: Path
    sources: list[Path]
    table: Path | None = None
    page: Path | None = None
    sorted_into: Path | None = None
    copy: bool = False

    @property
    def as_parquet(self) -> bool:
        return self.table is not None and self.table.suffix.lower() == ".parquet"

    def require_safe(self) -> None:
        """Before anything is read."""
        outputs.require_safe([self.table, self.page], self.model_folder, self.sources)
        if self.copy and not self.sorted_into:
            raise BadInput("--copy goes with --sort-into DIR")
        if self.sorted_into:
            sorting.require_apart(self.sorted_into, [*self.sources, self.model_folder])

    def require_possible(self, model: Model, entries: Any) -> None:
        if (self.page or self.sorted_into) and model.takes_embeddings:
            raise BadInput("a gallery and --sort-into need images, and this is a model of embeddings")
        for entry in entries if self.sorted_into else ():
            if isinstance(entry, S3Path) or archives.holding(entry):
                raise BadInput(
                    f"--sort-into needs files on disk, and {entry} is not one: unpack or download the images first"
                )

    def write(self, model: Model, predicted: Predicted, rows: list[dict[str, Any]]) -> list[str]:
        """Returns a sentence for each table or folder that it wrote."""
        done = []
        if self.sorted_into:
            names = sorting.folder_names({cluster.number: cluster.label for cluster in model.table.clusters})
            places = [
                (path, sorting.UNFAMILIAR if prediction.unfamiliar else names[prediction.cluster])
                for path, prediction in predicted
            ]
            sorting.sort_into(self.sorted_into, places, copy=self.copy)
            done.append(f"{'Copied' if self.copy else 'Linked'} {len(rows):,} files into {self.sorted_into}")
        if self.table:
            content = _parquet(rows) if self.as_parquet else as_csv(rows).encode(errors="surrogateescape")
            outputs.write(self.table, content)
            done.append(f"Wrote {len(rows):,} predictions to {self.table}")
        if self.page:
            page = gallery.page(gallery.title_for(self.sources), predicted, model, self.model_folder, self.page)
            outputs.write(self.page, page)
        return done


def table_rows(model: Model, predicted: Predicted) -> list[dict[str, Any]]:
    paths, predictions = zip(*predicted, strict=True)
    return [
        {"path": _inert(path)} | answer | {"confidence": round(answer["confidence"], 4)}
        for path, answer in zip(paths, answers(model, predictions), strict=True)
    ]


def as_csv(rows: list[dict[str, Any]]) -> str:
    return to_csv([rows[0], *(row.values() for row in rows)])


def _inert(path: Path) -> str:
    """Still a working path, but not one that a spreadsheet takes for a formula."""
    return f"./{path}" if str(path).startswith(FORMULA_STARTS) else str(path)


def _parquet(rows: list[dict[str, Any]]) -> bytes:
    """Parquet's text must be UTF-8, so any other byte in a path is written as an escape."""
    import pandas as pd

    shown = [row | {"path": os.fsencode(row["path"]).decode(errors="backslashreplace")} for row in rows]
    return pd.DataFrame(shown).astype({"unfamiliar": "boolean"}).to_parquet(compression=None)
