"""`fbcc clean`."""

import logging

from fbcc.cli.console import Output, megabytes
from fbcc.runs.workspace import cleaning
from fbcc.storage.workspace import Workspace

log = logging.getLogger(__name__)


def run(dry_run: bool, place: str, output: Output) -> None:
    workspace = Workspace.at(place)
    spare = cleaning.list_spare(workspace)
    for thing in spare:
        log.info("%12s  %s", megabytes(thing.size), thing.what)
        for path in thing.sizes if dry_run else ():
            log.info("%16s%s", "", str(path).removeprefix(f"{workspace.root}/"))
    freed = spare if dry_run else [thing for thing in spare if cleaning.free(thing)]
    size = sum(thing.size for thing in freed)
    items = [{"what": thing.what, "bytes": thing.size, "paths": list(map(str, thing.sizes))} for thing in freed]
    document = {"bytes": size, "freed": not dry_run, "items": items}
    output.result(document, f"{'Would free' if dry_run else 'Freed'} {megabytes(size)}.")
