"""`fbcc clean`."""

import logging

from fbcc.cli.console import Output, format_megabytes
from fbcc.runs.workspace import cleaning
from fbcc.storage.workspace import Workspace

log = logging.getLogger(__name__)


def run(dry_run: bool, workspace_folder: str, output: Output) -> None:
    workspace = Workspace.locate(workspace_folder)
    removable = cleaning.list_spare(workspace)
    for item in removable:
        log.info("%12s  %s", format_megabytes(item.size), item.what)
        if dry_run:
            for path in item.sizes:
                log.info("%16s%s", "", str(path).removeprefix(f"{workspace.root}/"))
    freed = removable if dry_run else [item for item in removable if cleaning.free(item)]
    size = sum(item.size for item in freed)
    items = [{"what": item.what, "bytes": item.size, "paths": list(map(str, item.sizes))} for item in freed]
    document = {"bytes": size, "freed": not dry_run, "items": items}
    output.print_result(document, f"{'Would free' if dry_run else 'Freed'} {format_megabytes(size)}.")
