"""The remarks on many images, such as why one cannot be read. They are gathered, and reported once at the end."""

import logging
from collections import defaultdict
from collections.abc import Sequence

from fbcc.basics.errors import BadInput

log = logging.getLogger(__name__)

MOST_NAMED = 5


class ReadingReport:
    def __init__(self) -> None:
        self.damaged: dict[object, str] = {}
        self.by_remark: dict[str, list[object]] = defaultdict(list)

    def add(self, name: object, readable: bool, remarks: Sequence[str]) -> None:
        """An image that is not `readable` has one remark, which says why."""
        if not readable:
            self.damaged[name] = remarks[0]
            return
        for remark in remarks:
            self.by_remark[remark].append(name)

    def deliver(self, skip: bool, how_to_skip: str = "--skip-damaged") -> None:
        """Warn of every remark. Unless told to `skip` them, refuse the files that cannot be read."""
        listing = "".join(f"\n  {name}: {reason}" for name, reason in self.damaged.items())
        if self.damaged and not skip:
            raise BadInput(f"{len(self.damaged)} file(s) cannot be read. Remove them, or add {how_to_skip}:{listing}")
        if self.damaged:
            log.warning("Skipped %d file(s) that cannot be read:%s", len(self.damaged), listing)
        for remark, names in self.by_remark.items():
            log.warning("%d image(s) were %s: %s", len(names), remark, some_of(names))


def some_of(things: Sequence[object]) -> str:
    more = len(things) - MOST_NAMED
    return ", ".join(map(str, things[:MOST_NAMED])) + (f" and {more:,} more" if more > 0 else "")
