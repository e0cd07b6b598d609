"""The changes that were made to a model, and what it takes to undo them."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from torch import Tensor

from fbcc.storage.records import Record

MAX_UNDOS = 50
MIN_UNDO_BYTES = 20_000_000
"""The tensors for undoing may take as many bytes as the model's own, or this many if that is more."""


@dataclass(frozen=True)
class UndoState:
    """A model as it was before a change."""

    record: Record
    """The result of `Model.to_record`."""
    tensors: dict[str, Tensor]
    """Only those tensors that the change altered or removed."""


@dataclass(frozen=True)
class Change:
    verb: str
    detail: str
    time: str
    undone: bool = False
    before: UndoState | None = None
    """The state to go back to, or None if the change cannot be undone."""
    id: str | None = None
    """A token that tells the change from a like one to another copy of the model. Formats 1 and 2 have none."""
    receipt: Record | None = None
    """The data by which the verb recognises a repeat of this change."""

    @classmethod
    def now(cls, verb: str, detail: str, before: UndoState | None = None, receipt: Record | None = None) -> "Change":
        time = datetime.now(UTC).isoformat(timespec="seconds")
        return cls(verb, detail, time, before=before, id=secrets.token_hex(6), receipt=receipt)

    def summary(self) -> Record:
        return {"verb": self.verb, "detail": self.detail, "time": self.time, "undone": self.undone}


def find_receipts(history: Iterable[Change], verb: str) -> list[Record]:
    """Return the receipts of the changes by this verb that still stand, oldest first."""
    return [change.receipt for change in history if change.verb == verb and change.receipt and not change.undone]


def copy_altered_tensors(old: dict[str, Tensor], new: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return copies, on the CPU, of the `old` tensors that `new` lacks or has with other values."""
    altered_names = [name for name in old if name not in new or not old[name].cpu().equal(new[name].cpu())]
    return {name: old[name].cpu().clone() for name in altered_names}


def limit_undo_states(history: list[Change], model_bytes: int) -> list[Change]:
    """Drop the oldest changes' undo states, but not their entries. The newest that altered tensors keeps its own."""
    sizes: list[int] = []
    newest_first = []
    for change in reversed(history):
        if change.before:
            sizes.append(sum(tensor.nbytes for tensor in change.before.tensors.values()))
            too_large = sum(sizes) > max(model_bytes, MIN_UNDO_BYTES) and sum(map(bool, sizes)) > 1
            if too_large or len(sizes) > MAX_UNDOS:
                change = replace(change, before=None)
        newest_first.append(change)
    return newest_first[::-1]
