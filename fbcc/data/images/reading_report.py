"""Reporting the remarks on many images, such as why one cannot be read, once after all have been read."""

import logging
from collections import defaultdict
from collections.abc import Sequence

from fbcc.basics.errors import BadInput
from fbcc.basics.wording import abbreviate_list, format_count

log = logging.getLogger(__name__)


class ReadingReport:
    def __init__(self) -> None:
        self.damaged: dict[object, str] = {}
        self.names_by_remark: dict[str, list[object]] = defaultdict(list)

    def add(self, name: object, readable: bool, remarks: Sequence[str]) -> None:
        """Record an image's remarks. An image that is not `readable` has one remark, which says why."""
        if not readable:
            self.damaged[name] = remarks[0]
            return
        for remark in remarks:
            self.names_by_remark[remark].append(name)

    def warn_or_raise(self, skip_damaged: bool, how_to_skip: str = "--skip-damaged") -> None:
        """Warn of every remark. Without `skip_damaged`, raise BadInput if any file cannot be read."""
        listing = "".join(f"\n  {name}: {reason}" for name, reason in self.damaged.items())
        files = format_count(len(self.damaged), "file")
        if self.damaged and not skip_damaged:
            raise BadInput(f"{files} cannot be read. Remove what is listed, or add {how_to_skip}:{listing}")
        if self.damaged:
            log.warning("Skipped %s that cannot be read:%s", files, listing)
        for remark, names in self.names_by_remark.items():
            images = "1 image was" if len(names) == 1 else f"{len(names):,} images were"
            log.warning("%s %s: %s", images, remark, abbreviate_list(names))
