"""A CSV of corrections, which may be a table of predictions that the user has edited."""

import logging
from pathlib import Path

from fbcc.basics.errors import BadInput
from fbcc.basics.wording import so_many
from fbcc.data.entries import listed
from fbcc.data.images.finding import named_in
from fbcc.model.model import Model
from fbcc.model.table import ClusterTable, folded
from fbcc.photos.curation.corrections import Fix
from fbcc.storage.spreadsheets import read_columns

log = logging.getLogger(__name__)


def read_fixes(model: Model, file: Path, embeddings: Path | None = None) -> list[Fix]:
    """Read the file, without the rows that still hold the model's answer. Those are guesses, not the user's word."""
    rows = listed(embeddings) if embeddings else []
    model_answers = _list_model_answers(model)
    entries = read_columns(file, ["path", "name"], optional=["cluster"])
    corrections = []
    for number, (path, name, cluster) in entries.items():
        source = f"row {number} of {file.name}"
        if (cluster.strip(), folded(name)) in model_answers:
            continue
        if embeddings and not (path.strip().isdecimal() and int(path) < len(rows)):
            raise BadInput(f"{source}: {embeddings} has rows 0 to {len(rows) - 1}, and not {path!r}")
        image = rows[int(path)] if embeddings else named_in(file, path)
        corrections.append(Fix(image, name, source))
    if len(corrections) < len(entries):
        log.info("Passed over %s with the model's own answer", so_many(len(entries) - len(corrections), "row"))
    return corrections


def _list_model_answers(model: Model) -> set[tuple[str, str]]:
    """Return each (number, name) of a cluster, earlier ones too: the file may be older than a renaming or a merge."""
    earlier = [ClusterTable.from_record(change.before.record["table"]) for change in model.history if change.before]
    clusters = [cluster for table in [*earlier, model.table] for cluster in table.clusters]
    return {(str(cluster.number), folded(cluster.name or "")) for cluster in clusters}
