"""`fbcc predict`."""

import logging
import os
from pathlib import Path
from typing import Any, NamedTuple

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.cli.console import Output
from fbcc.config import plugins
from fbcc.config.keys import Flat, require_known
from fbcc.config.schema import fields, validate
from fbcc.data.entries import listed_together
from fbcc.groups.plan import take
from fbcc.images import archives
from fbcc.images.remarks import some_of
from fbcc.images.s3 import S3Path
from fbcc.learning import passes as passing
from fbcc.learning import remembered
from fbcc.model import folder as model_folder
from fbcc.model.prediction import answers
from fbcc.networks.frozen import fixed_teacher
from fbcc.pages import gallery
from fbcc.runtime.placement import ScaleSettings
from fbcc.storage import outputs, sorting
from fbcc.storage.spreadsheets import FORMULA_STARTS, to_csv
from fbcc.storage.workspace import Workspace

log = logging.getLogger(__name__)


class Wanted(NamedTuple):
    table: Path | None
    page: Path | None
    sorted_into: Path | None
    copy: bool


def run(
    folder: Path,
    sources: list[Path],
    wanted: Wanted,
    settings: Flat,
    skip_damaged: bool,
    fast: bool,
    memory: Workspace | None,
    output: Output,
) -> None:
    require_known(settings, ["plugins", *fields(ScaleSettings, "scale.")])
    plugins.load(settings.pop("plugins", None))
    scale = validate(ScaleSettings, {"workers": 0} | take(settings, "scale"))
    as_parquet = bool(wanted.table and wanted.table.suffix.lower() == ".parquet")
    outputs.require_safe(
        [(wanted.table, outputs.PARQUET if as_parquet else outputs.PREDICTIONS), (wanted.page, outputs.GALLERY)],
        folder,
        sources,
    )
    if wanted.sorted_into:
        sorting.require_apart(wanted.sorted_into, [*sources, folder])
        if wanted.copy:
            sorting.require_no_links(wanted.sorted_into)
    elif wanted.copy:
        raise BadInput("--copy goes with --sort-into DIR")
    model = model_folder.load(folder)
    if (wanted.page or wanted.sorted_into) and model.shape.embedded:
        raise BadInput("a gallery and --sort-into need images, and this is a model of embeddings")
    if fast:
        if (teacher := fixed_teacher(model)) is None:
            raise BadInput("--fast needs a model with a frozen teacher")
        teacher.fast = True
    entries = listed_together(sources)
    if wanted.sorted_into and (
        away := next((each for each in entries if isinstance(each, S3Path) or archives.holding(each)), None)
    ):
        raise BadInput(f"--sort-into needs files on disk, and {away} is not one: unpack or download the images first")
    paths = [Path(str(index)) for index in range(len(entries))] if model.shape.embedded else entries
    with remembered.between_commands(model, memory, scale.workers):
        found = [(paths[row], each) for row, each in passing.predictions(model, entries, scale, skip_damaged).items()]
    if not found:
        raise BadInput("none of the images can be read")

    rows = [
        {"path": _inert(path)} | answer | {"confidence": round(each.confidence, 4)}
        for (path, each), answer in zip(found, answers(model, (each for _, each in found)), strict=True)
    ]
    done = []
    if wanted.sorted_into:
        names = sorting.folder_names({each.number: each.label for each in model.table.clusters})
        homes = [(path, sorting.UNFAMILIAR if each.unfamiliar else names[each.cluster]) for path, each in found]
        sorting.sort_into(wanted.sorted_into, homes, wanted.copy)
        done.append(f"{'Copied' if wanted.copy else 'Linked'} {len(rows):,} files into {wanted.sorted_into}")
    if wanted.table:
        storage.write(wanted.table, _parquet(rows) if as_parquet else _csv(rows).encode(errors="surrogateescape"))
        done.append(f"Wrote {len(rows):,} predictions to {wanted.table}")
    if wanted.page:
        storage.write(wanted.page, gallery.page(some_of(sources), found, model, folder, wanted.page))
    if unfamiliar := sum(bool(each.unfamiliar) for _, each in found):
        log.info("%d of %d images resemble no cluster; see the column `unfamiliar`", unfamiliar, len(found))
    output.result({"predictions": rows}, "\n".join(done) or _csv(rows).rstrip())


def _inert(path: Path) -> str:
    """Still a working path, but not one that a spreadsheet takes for a formula."""
    return f"./{path}" if str(path).startswith(FORMULA_STARTS) else str(path)


def _csv(rows: list[dict[str, Any]]) -> str:
    return to_csv([rows[0], *(row.values() for row in rows)])


def _parquet(rows: list[dict[str, Any]]) -> bytes:
    """Parquet's text must be UTF-8, so any other byte in a path is written as an escape."""
    import pandas as pd

    shown = [row | {"path": os.fsencode(row["path"]).decode(errors="backslashreplace")} for row in rows]
    return pd.DataFrame(shown).astype({"unfamiliar": "boolean"}).to_parquet(compression=None)
