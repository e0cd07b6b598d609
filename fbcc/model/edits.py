"""The files in which users hand over changes: a CSV of corrections, and the edits saved from a gallery."""

import json
from copy import deepcopy
from pathlib import Path

from pydantic import BaseModel

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.data.entries import listed
from fbcc.images import s3
from fbcc.images.finding import named_in
from fbcc.model import corrections, curation
from fbcc.model.corrections import Fix
from fbcc.model.model import Model
from fbcc.storage.spreadsheets import read_columns


class Move(BaseModel):
    path: Path
    name: str


class Edits(BaseModel):
    model: str | None
    merges: list[tuple[int, int]] = []
    """The cluster that stays, and one that joins it."""
    names: dict[int, str] = {}
    moves: list[Move] = []


def read_fixes(file: Path, embeddings: Path | None = None) -> list[Fix]:
    rows, fixes = listed(embeddings) if embeddings else [], list[Fix]()
    for number, (path, name) in read_columns(file, ["path", "name"]).items():
        place = f"row {number} of {file.name}"
        if embeddings and not (path.strip().isdecimal() and int(path) < len(rows)):
            raise BadInput(f"{place}: {embeddings} has rows 0 to {len(rows) - 1}, and not {path!r}")
        fixes.append(Fix(rows[int(path)] if embeddings else named_in(file, path), name, place))
    return fixes


def apply(model: Model, file: Path) -> Model:
    """All of a gallery's edits as one change, or none."""
    with storage.refusing_errors(file, "read"):
        content = file.read_bytes()
    try:
        edits = Edits.model_validate(json.loads(content))
    except ValueError as error:
        raise BadInput(f"{file} is not a file of edits that a gallery saved") from error
    if edits.model != model.origin:
        raise BadInput(f"{file} was saved from the gallery of another model")

    changed = deepcopy(model)
    try:
        for pair in edits.merges:
            first, other = (curation.resolve(changed.table, number) for number in pair)
            changed.table = curation.merged(changed.table, first, [other] if other != first else [])
        changed.table = curation.named(model, changed.table, edits.names)
    except BadInput as error:
        raise BadInput(f"{file} does not fit the model as it is now. Was it applied already? {error}") from error
    if edits.moves:
        corrections.learn_from(changed, [Fix(s3.path(move.path), move.name, "a moved picture") for move in edits.moves])
    detail = f"{len(edits.names)} name(s), {len(edits.merges)} merge(s) and {len(edits.moves)} moved picture(s)"
    return changed.succeed(model, "apply", detail)
