"""`fbcc clean`."""

import logging

from fbcc.cli.console import Output, megabytes
from fbcc.storage.workspace import Workspace
from fbcc.workspace import cleaning

log = logging.getLogger(__name__)


def run(dry_run: bool, place: str, output: Output) -> None:
    spare = cleaning.spare(Workspace.at(place))
    for thing in spare:
        log.info("%12s  %s", megabytes(thing.size), thing.what)
    freed = spare if dry_run else [thing for thing in spare if cleaning.free(thing)]
    if not dry_run:
        cleaning.sweep(Workspace.at(place))
    size = sum(thing.size for thing in freed)
    document = {
        "bytes": size,
        "freed": not dry_run,
        "items": [{"what": thing.what, "bytes": thing.size} for thing in freed],
    }
    output.result(document, f"{'Would free' if dry_run else 'Freed'} {megabytes(size)}.")
