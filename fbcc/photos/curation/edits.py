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
from fbcc.basics.wording import format_count
from fbcc.data.images import archives, s3
from fbcc.migrations import edits as migrations
from fbcc.model.history import find_receipts
from fbcc.model.model import Model
from fbcc.photos.curation import corrections, operations
from fbcc.photos.curation.corrections import Correction, Placed

log = logging.getLogger(__name__)


class Move(BaseModel):
    link: str
    """The picture, as a URL that starts at the page."""
    to: int
    counted_in: int | None = None
    """The cluster whose size includes the picture, if the page was made when it was learned."""

    @property
    def digest(self) -> str:
        """The hash of the link, which a model keeps in place of the picture's path."""
        return hashlib.sha256(self.link.encode()).hexdigest()[:12]


class Edits(BaseModel):
    model: str | None
    page: str
    """The page's URL when the file was saved."""
    draft: str
    """A token that is the same in every save of one series of edits."""
    revision: int
    """A counter that grows with each edit."""
    seen: dict[int, str]
    """Each cluster's name when the page was made."""
    names: dict[int, str]
    merges: dict[int, int]
    """The key of the cluster that each merged one went into."""
    moves: list[Move]
    splits: dict[int, int] = {}
    """The number of subclusters for each cluster that is to be split."""

    def follow_merge(self, key: int) -> int:
        """Return the key of the cluster that this one is in after the merges."""
        return self.merges.get(key, key)


class Receipt(BaseModel):
    """The record of how far a model has followed a draft."""

    draft: str
    revision: int
    numbers: dict[int, int]
    """The cluster's number for each key."""
    names: dict[int, str]
    merges: dict[int, int] = {}
    splits: dict[int, int] = {}
    moves: dict[str, int] = {}
    """Each moved picture's destination, by its digest."""
    placed: dict[str, Placed] = {}
    """What takes each of those moves back. Releases before 0.5 did not note it."""
    pieces: dict[int, list[int]] = {}
    """The new clusters that each split made, by the number of the cluster that it split."""


def apply(model: Model, file: Path) -> Model:
    """Apply all that is new in the file as one change, or none of it. Return `model` itself if nothing is new."""
    edits = _read_edits(file)
    if edits.model != model.origin:
        raise BadInput(f"{file} was saved from the gallery of another model")
    applied = _find_last_receipt(model, edits)
    if edits.revision < applied.revision:
        log.warning("A later save from the same page has already been applied, so %s changes nothing", file)
        return model

    applier = _EditApplier(deepcopy(model), edits, applied)
    merges = applier.merge()
    names = applier.rename()
    moves = applier.find_new_moves()
    applier.require_no_conflict(file)
    remembered = corrections.recall(applier.model)
    taken_back, moved = applier.take_back(), applier.learn(moves, file)
    moved_memories = corrections.count_moved_memories(remembered, applier.model) if moved or taken_back else None
    splits = applier.split()  # Last, so that a moved picture goes to the piece that it is like.
    applier.require_no_conflict(file)
    counts = {"split": splits, "name": names, "merge": merges, "moved picture": moved, "undone move": taken_back}
    if not any(counts.values()):
        log.warning("%s changes nothing: the model already has every edit in it that can be made", file)
        return model
    detail = ", ".join(format_count(count, edit) for edit, count in counts.items() if count)
    detail += corrections.describe_moved_memories(moved_memories)
    fields = edits.model_dump(include={"draft", "revision", "names", "merges", "splits"})
    receipt = Receipt(
        **fields, numbers=applier.numbers, moves=applier.moves, placed=applier.placed, pieces=applier.pieces
    )
    return applier.model.record_change(model, "apply", detail, receipt.model_dump(mode="json"))


class _EditApplier:
    """The steps that bring `model` from what was `applied` to `edits`.

    Each adds to `conflicts` where the model has changed in the same place.
    """

    def __init__(self, model: Model, edits: Edits, applied: Receipt):
        self.model, self.edits, self.applied = model, edits, applied
        self.numbers, self.moves = dict(applied.numbers), dict(applied.moves)
        self.placed, self.pieces = dict(applied.placed), dict[int, list[int]]()
        self.names_before = dict(applied.names)
        self.names_now = {cluster.number: cluster.name or "" for cluster in model.table.clusters}
        self.conflicts: list[str] = []

    def require_no_conflict(self, file: Path) -> None:
        if self.conflicts:
            listing = "".join(f"\n  {conflict}" for conflict in self.conflicts)
            raise BadInput(
                f"{file} conflicts with the model as it is now, so nothing was changed:{listing}\n"
                "Take those changes to the model back, or those edits in the page. Or make a new gallery"
            )

    def merge(self) -> int:
        edits = self.edits
        count = 0
        for key, target in self.applied.merges.items():
            if key in self.numbers and edits.follow_merge(key) != edits.follow_merge(target):
                self.conflicts.append(f"an earlier save merged cluster {self.numbers[key]}, and this one does not")
        for key, target in edits.merges.items():
            if key in self.applied.merges or key not in self.numbers:
                continue
            if target not in self.numbers:  # The page made it, so it takes the other's place.
                self.numbers[target] = self.numbers[key]
                self.names_before[target] = self.names_before[key]
            elif self._check_exists(key) and self._check_exists(target) and self._check_name(key, edits.names[target]):
                table = self.model.table
                first = operations.resolve(table, self.numbers[target])
                other = operations.resolve(table, self.numbers[key])
                if first != other:
                    self.model.table = operations.merge_clusters(table, first, [other])
                count += 1
        return count

    def rename(self) -> int:
        renamed = {
            self.numbers[key]: name
            for key, name in self.edits.names.items()
            if key in self.numbers and name != self.names_before.get(key, name)
            if self._check_exists(key) and self._check_name(key, name)
        }
        try:
            self.model.table = operations.rename_clusters(self.model, renamed)
        except BadInput as error:
            self.conflicts.append(str(error))
        return sum(name != self.names_now[number] for number, name in renamed.items())

    def split(self) -> int:
        for key, into in self.applied.splits.items():
            if self.edits.splits.get(key) != into:
                self.conflicts.append(
                    f"an earlier save split cluster {self.numbers[key]} in {into}, and this one does not"
                )
        for key, into in self.edits.splits.items():
            if key in self.applied.splits or key not in self.numbers or not self._check_exists(key):
                continue
            number = self.numbers[key]
            if unseen := self._list_unseen_pieces(number):
                if len(unseen) + 1 != into:
                    self.conflicts.append(f"cluster {number} has since been split in {len(unseen) + 1}, and not {into}")
                continue
            try:
                new = operations.split_in_place(self.model, operations.resolve(self.model.table, number), into)
                self.pieces[number] = [piece.number for piece in new]
            except BadInput as error:
                self.conflicts.append(str(error))
        return len(self.pieces)

    def _list_unseen_pieces(self, number: int) -> list[int]:
        """List the clusters that were split off this one after the page was made."""
        receipts = [receipt for verb in ("split", "apply") for receipt in find_receipts(self.model.history, verb)]
        pieces = [piece for receipt in receipts for piece in receipt.get("pieces", {}).get(str(number), ())]
        return [piece for piece in pieces if piece > max(self.edits.seen)]

    def find_new_moves(self) -> list[Move]:
        if unnoted := self._list_undone_moves() - self.placed.keys():
            pictures = format_count(len(unnoted), "picture")
            self.conflicts.append(f"an earlier release moved {pictures} that this save leaves in place")
        earlier = {digest: self.edits.follow_merge(key) for digest, key in self.applied.moves.items()}
        moves = [move for move in self.edits.moves if earlier.get(move.digest) != move.to]
        for key in {move.to for move in moves} & self.numbers.keys():
            self._check_exists(key)
        return moves

    def _list_undone_moves(self) -> set[str]:
        return self.applied.moves.keys() - {move.digest for move in self.edits.moves}

    def take_back(self) -> int:
        """Take back the moves that an earlier save made, and that the user has since undone in the page."""
        undone = self._list_undone_moves()
        if undone:
            corrections.take_back(self.model, [self.placed.pop(digest) for digest in sorted(undone)])
        self.moves = {digest: key for digest, key in self.moves.items() if digest not in undone}
        return len(undone)

    def learn(self, moves: list[Move], file: Path) -> int:
        """Learn the moves. A picture that cannot be read is left out, and a repeat of the file tries it again."""
        if not moves:
            return 0
        move_by_correction = {self._to_correction(move, file): move for move in moves}
        examples, faults = corrections.read_images(self.model, list(move_by_correction))
        if faults:
            listing = "".join(f"\n  {fault}" for fault in faults)
            log.warning("Left out %s:%s", format_count(len(faults), "moved picture"), listing)
        for example, placed in zip(examples, corrections.place(self.model, examples) if examples else [], strict=True):
            move = move_by_correction[example.correction]
            self.moves[move.digest], self.numbers[move.to] = move.to, placed.target
            self.placed.setdefault(move.digest, placed)
        return len(examples)

    def _to_correction(self, move: Move, file: Path) -> Correction:
        name = f"cluster {self.numbers[move.to]}" if move.to in self.numbers else self.edits.names[move.to]
        source = self.applied.moves.get(move.digest, move.counted_in)
        counted_in = None if source is None else self.numbers.get(self.edits.follow_merge(source))
        picture = _locate_picture(move.link, self.edits.page, file)
        return Correction(picture, name, f"the moved picture {picture.name}", counted_in)

    def _check_exists(self, key: int) -> bool:
        """Return whether the model still has the cluster, and note a conflict if not."""
        conflict = f"cluster {self.numbers[key]} has since been merged, dropped, regrouped or undone"
        if self.numbers[key] not in self.names_now and conflict not in self.conflicts:
            self.conflicts.append(conflict)
        return self.numbers[key] in self.names_now

    def _check_name(self, key: int, name: str) -> bool:
        """Return whether the cluster may take the name. Wiping out one that the page did not know of is a conflict."""
        number = self.numbers[key]
        current = self.names_now[number]
        if current in (self.names_before[key], name):
            return True
        wanted = f"calls it {name!r}" if name else "leaves it without a name"
        self.conflicts.append(f"cluster {number} has since been renamed {current!r}, and the file {wanted}")
        return False


def _read_edits(file: Path) -> Edits:
    with storage.errors_as_bad_input(file, "read"):
        content = file.read_bytes()
    try:
        edits = Edits.model_validate(migrations.upgrade_edits(json.loads(content)))
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise BadInput(f"{file} is not a file of edits that a gallery saved") from error
    if not {*edits.merges.values(), *(move.to for move in edits.moves)} <= edits.names.keys():
        raise BadInput(f"{file} is damaged: it refers to a cluster that it does not list")
    return edits


def _find_last_receipt(model: Model, edits: Edits) -> Receipt:
    for receipt in reversed(find_receipts(model.history, "apply")):
        if receipt["draft"] == edits.draft:
            return Receipt.model_validate(receipt)
    return Receipt(draft=edits.draft, revision=0, numbers={number: number for number in edits.seen}, names=edits.seen)


def _locate_picture(link: str, page: str, file: Path) -> Path:
    """Follow the link from where the page was. If all has moved, try the file's folder and the working directory."""
    path = s3.parse_path(os.fsdecode(unquote_to_bytes(link)))
    if isinstance(path, s3.S3Path):
        return path
    page_file = Path(os.fsdecode(unquote_to_bytes(urlsplit(page).path)))
    starts = [page_file.parent.resolve(), file.parent.resolve(), Path.cwd()]
    paths = [Path(os.path.normpath(start / path)) for start in starts]
    return next(filter(archives.is_file, paths), paths[0])
