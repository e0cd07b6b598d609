"""Applying the edits that a gallery saved.

A file holds the clusters as the page first showed them, and as the user left them. What differs is applied, unless the
model has changed in the same place since. The history keeps a receipt of each file, so a later save from the same page
adds only what is new in it, and a repeat adds nothing.

A page knows each cluster by a key: its number, or a negative number if the page made it.
"""

import hashlib
import json
import logging
import os
from copy import deepcopy
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

from pydantic import BaseModel

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.basics.wording import so_many
from fbcc.data.images import archives, s3
from fbcc.migrations import edits as migrations
from fbcc.model.history import receipts
from fbcc.model.model import Model
from fbcc.photos.curation import corrections, operations
from fbcc.photos.curation.corrections import Fix

log = logging.getLogger(__name__)


class Move(BaseModel):
    link: str
    """The picture, as a URL that starts at the page."""
    to: int
    counted_in: int | None = None
    """The cluster whose size includes the picture, if the page was made when it was learned."""

    @property
    def digest(self) -> str:
        """A model keeps this, and not the picture's path."""
        return hashlib.sha256(self.link.encode()).hexdigest()[:12]


class Edits(BaseModel):
    model: str | None
    page: str
    """Its URL when the file was saved."""
    draft: str
    """The same in every save of one series of edits."""
    revision: int
    """Grows with each edit."""
    seen: dict[int, str]
    """Each cluster's name when the page was made."""
    names: dict[int, str]
    merges: dict[int, int]
    """For each cluster that was merged away, the one that it is now part of."""
    moves: list[Move]
    splits: dict[int, int] = {}
    """The number of pieces for each cluster that is to be divided."""

    def home(self, key: int) -> int:
        return self.merges.get(key, key)


class Receipt(BaseModel):
    """How far a model has followed a draft."""

    draft: str
    revision: int
    numbers: dict[int, int]
    """By key."""
    names: dict[int, str]
    merges: dict[int, int] = {}
    splits: dict[int, int] = {}
    moves: dict[str, int] = {}
    """Each moved picture's destination, by its digest."""


def apply(model: Model, file: Path) -> Model:
    """All that is new in the file as one change, or nothing. Returns `model` itself if nothing is new."""
    edits = _read(file)
    if edits.model != model.origin:
        raise BadInput(f"{file} was saved from the gallery of another model")
    applied = _last_receipt(model, edits)
    if edits.revision < applied.revision:
        log.warning("A later save from the same page has already been applied, so %s changes nothing", file)
        return model

    merger = _Merger(deepcopy(model), edits, applied)
    merges = merger.merge()
    names = merger.rename()
    splits = merger.split()
    moves = merger.new_moves()
    if merger.conflicts:
        listing = "".join(f"\n  {conflict}" for conflict in merger.conflicts)
        raise BadInput(
            f"{file} conflicts with the model as it is now, so nothing was changed:{listing}\n"
            "Take those changes to the model back, or those edits in the page. Or make a new gallery"
        )
    moved = merger.learn(moves, file)
    if not (merges or names or splits or moved):
        log.warning("%s changes nothing: the model already has every edit in it that can be made", file)
        return model
    counts = {"split": splits, "name": names, "merge": merges, "moved picture": moved}
    detail = ", ".join(so_many(count, edit) for edit, count in counts.items() if count)
    return merger.model.succeed(model, "apply", detail, merger.receipt().model_dump(mode="json"))


class _Merger:
    """Brings `model` from what was `applied` to `edits`, and collects the conflicts with other changes to it."""

    def __init__(self, model: Model, edits: Edits, applied: Receipt):
        self.model, self.edits, self.applied = model, edits, applied
        self.numbers, self.moves = dict(applied.numbers), dict(applied.moves)
        self.names_before = dict(applied.names)
        self.names_now = {cluster.number: cluster.name or "" for cluster in model.table.clusters}
        self.conflicts: list[str] = []

    def merge(self) -> int:
        edits, count = self.edits, 0
        for key, home in self.applied.merges.items():
            if key in self.numbers and edits.home(key) != edits.home(home):
                self.conflicts.append(f"an earlier save merged cluster {self.numbers[key]}, and this one does not")
        for key, home in edits.merges.items():
            if key in self.applied.merges or key not in self.numbers:
                continue
            if home not in self.numbers:  # The page made it, so it takes the other's place.
                self.numbers[home], self.names_before[home] = self.numbers[key], self.names_before[key]
            elif self._exists(key) and self._exists(home) and self._may_take_name(key, edits.names[home]):
                table = self.model.table
                first, other = (operations.resolve(table, self.numbers[either]) for either in (home, key))
                self.model.table = table if first == other else operations.merged(table, first, [other])
                count += 1
        return count

    def rename(self) -> int:
        renamed = {
            self.numbers[key]: name
            for key, name in self.edits.names.items()
            if key in self.numbers and name != self.names_before.get(key, name)
            if self._exists(key) and self._may_take_name(key, name)
        }
        try:
            self.model.table = operations.named(self.model, self.model.table, renamed)
        except BadInput as error:
            self.conflicts.append(str(error))
        return sum(name != self.names_now[number] for number, name in renamed.items())

    def split(self) -> int:
        count = 0
        for key, pieces in self.applied.splits.items():
            if self.edits.splits.get(key) != pieces:
                self.conflicts.append(
                    f"an earlier save split cluster {self.numbers[key]} in {pieces}, and this one does not"
                )
        for key, pieces in self.edits.splits.items():
            if key in self.applied.splits or key not in self.numbers or not self._exists(key):
                continue
            try:
                operations.divide(self.model, operations.resolve(self.model.table, self.numbers[key]), pieces)
                count += 1
            except BadInput as error:
                self.conflicts.append(str(error))
        return count

    def new_moves(self) -> list[Move]:
        if self.applied.moves.keys() - {move.digest for move in self.edits.moves}:
            self.conflicts.append("an earlier save moved a picture that this one leaves where it was")
        earlier = {digest: self.edits.home(key) for digest, key in self.applied.moves.items()}
        moves = [move for move in self.edits.moves if earlier.get(move.digest) != move.to]
        for key in {move.to for move in moves} & self.numbers.keys():
            self._exists(key)
        return moves

    def learn(self, moves: list[Move], file: Path) -> int:
        """A picture that cannot be read is left out, and a repeat of the file tries it again."""
        if not moves:
            return 0
        by_fix = {self._fix(move, file): move for move in moves}
        examples, faults = corrections.read(self.model, list(by_fix))
        if faults:
            listing = "".join(f"\n  {fault}" for fault in faults)
            log.warning("Left out %s:%s", so_many(len(faults), "moved picture"), listing)
        parts = corrections.learn_from(self.model, examples) if examples else []
        table = self.model.table
        columns = table.columns_by_part()
        for example, part in zip(examples, parts, strict=True):
            move = by_fix[example.fix]
            self.moves[move.digest] = move.to
            self.numbers[move.to] = table.clusters[columns[part]].number
        return len(examples)

    def receipt(self) -> Receipt:
        own = self.edits.model_dump(include={"draft", "revision", "names", "merges", "splits"})
        return Receipt(**own, numbers=self.numbers, moves=self.moves)

    def _fix(self, move: Move, file: Path) -> Fix:
        name = f"cluster {self.numbers[move.to]}" if move.to in self.numbers else self.edits.names[move.to]
        source = self.applied.moves.get(move.digest, move.counted_in)
        counted_in = None if source is None else self.numbers.get(self.edits.home(source))
        picture = _located(move.link, self.edits.page, file)
        return Fix(picture, name, f"the moved picture {picture.name}", counted_in)

    def _exists(self, key: int) -> bool:
        conflict = f"cluster {self.numbers[key]} has since been merged, dropped, regrouped or undone"
        if self.numbers[key] not in self.names_now and conflict not in self.conflicts:
            self.conflicts.append(conflict)
        return self.numbers[key] in self.names_now

    def _may_take_name(self, key: int, name: str) -> bool:
        """Not if that would wipe out a name which the page did not know of."""
        now = self.names_now[self.numbers[key]]
        if now not in (self.names_before[key], name):
            wanted = f"calls it {name!r}" if name else "leaves it without a name"
            self.conflicts.append(f"cluster {self.numbers[key]} has since been renamed {now!r}, and the file {wanted}")
        return now in (self.names_before[key], name)


def _read(file: Path) -> Edits:
    with storage.refusing_errors(file, "read"):
        content = file.read_bytes()
    try:
        edits = Edits.model_validate(migrations.upgraded(json.loads(content)))
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise BadInput(f"{file} is not a file of edits that a gallery saved") from error
    if not {*edits.merges.values(), *(move.to for move in edits.moves)} <= edits.names.keys():
        raise BadInput(f"{file} is damaged: it refers to a cluster that it does not list")
    return edits


def _last_receipt(model: Model, edits: Edits) -> Receipt:
    for receipt in reversed(receipts(model.history, "apply")):
        if receipt["draft"] == edits.draft:
            return Receipt.model_validate(receipt)
    return Receipt(draft=edits.draft, revision=0, numbers={number: number for number in edits.seen}, names=edits.seen)


def _located(link: str, page: str, file: Path) -> Path:
    """From where the page was. If all has moved since, from the file of edits or from the working directory."""
    path = s3.path(os.fsdecode(unquote_to_bytes(link)))
    if isinstance(path, s3.S3Path):
        return path
    page_file = Path(os.fsdecode(unquote_to_bytes(urlsplit(page).path)))
    starts = [page_file.parent.resolve(), file.parent.resolve(), Path.cwd()]
    places = [Path(os.path.normpath(start / path)) for start in starts]
    return next(filter(archives.is_file, places), places[0])
