"""A CSV of corrections, which may be a table of predictions that the user has edited."""

import logging
from pathlib import Path

from fbcc.basics.errors import BadInput
from fbcc.basics.wording import format_count
from fbcc.data.entries import list_entries
from fbcc.data.images.finding import resolve_listed_path
from fbcc.model.model import Model
from fbcc.model.table import ClusterTable, normalise_name
from fbcc.photos.curation.corrections import Correction
from fbcc.storage.spreadsheets import read_columns

log = logging.getLogger(__name__)


def read_corrections(model: Model, file: Path, embeddings: Path | None = None) -> list[Correction]:
    """Read the file, without the rows that still hold the model's answer. Those are guesses, not the user's word."""
    rows = list_entries(embeddings) if embeddings else []
    model_answers = _list_model_answers(model)
    entries = read_columns(file, ["path", "name"], optional=["cluster"])
    corrections = []
    for number, (path, name, cluster) in entries.items():
        source = f"row {number} of {file.name}"
        if (cluster.strip(), normalise_name(name)) in model_answers:
            continue
        if embeddings and not (path.strip().isdecimal() and int(path) < len(rows)):
            raise BadInput(f"{source}: {embeddings} has rows 0 to {len(rows) - 1}, and not {path!r}")
        image = rows[int(path)] if embeddings else resolve_listed_path(file, path)
        corrections.append(Correction(image, name, source))
    if len(corrections) < len(entries):
        log.info("Passed over %s with the model's own answer", format_count(len(entries) - len(corrections), "row"))
    return corrections


def _list_model_answers(model: Model) -> set[tuple[str, str]]:
    """Return each (number, name) of a cluster, earlier ones too: the file may be older than a renaming or a merge."""
    earlier = [ClusterTable.from_record(change.before.record["table"]) for change in model.history if change.before]
    clusters = [cluster for table in [*earlier, model.table] for cluster in table.clusters]
    return {(str(cluster.number), normalise_name(cluster.name or "")) for cluster in clusters}
