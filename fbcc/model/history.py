"""What was done to a model, and what it takes to go back."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from torch import Tensor

MOST_UNDOS = 50
LEAST_ROOM = 20_000_000
"""The tensors for undoing may take as many bytes as the model's own, or this many if that is more."""


@dataclass(frozen=True)
class Before:
    record: dict[str, Any]
    """From `Model.to_record`."""
    tensors: dict[str, Tensor]
    """Only those that the change altered or removed."""


@dataclass(frozen=True)
class Change:
    verb: str
    detail: str
    time: str
    undone: bool = False
    before: Before | None = None
    """None if it cannot be undone."""
    id: str | None = None
    """Tells it from a like change to another copy of the model. Formats 1 and 2 have none."""
    receipt: dict[str, Any] | None = None
    """What its verb needs in order to recognise a repeat of it."""

    @classmethod
    def now(
        cls, verb: str, detail: str, before: Before | None = None, receipt: dict[str, Any] | None = None
    ) -> "Change":
        time = datetime.now(UTC).isoformat(timespec="seconds")
        return cls(verb, detail, time, before=before, id=secrets.token_hex(6), receipt=receipt)

    def summary(self) -> dict[str, Any]:
        return {"verb": self.verb, "detail": self.detail, "time": self.time, "undone": self.undone}


def receipts(history: Iterable[Change], verb: str) -> list[dict[str, Any]]:
    """Of the changes by this verb that still stand, oldest first."""
    return [change.receipt for change in history if change.verb == verb and change.receipt and not change.undone]


def altered(old: dict[str, Tensor], new: dict[str, Tensor]) -> dict[str, Tensor]:
    held = {name: tensor.cpu() for name, tensor in old.items()}
    return {
        name: tensor.clone() for name, tensor in held.items() if name not in new or not tensor.equal(new[name].cpu())
    }


def trimmed(history: list[Change], model_bytes: int) -> list[Change]:
    """The oldest changes stay on record, but can no longer be undone. The newest that altered tensors always can."""
    sizes: list[int] = []
    kept = []
    for change in reversed(history):
        if change.before:
            sizes.append(sum(tensor.nbytes for tensor in change.before.tensors.values()))
            too_large = sum(sizes) > max(model_bytes, LEAST_ROOM) and sum(map(bool, sizes)) > 1
            change = replace(change, before=None) if too_large or len(sizes) > MOST_UNDOS else change
        kept.append(change)
    return kept[::-1]
