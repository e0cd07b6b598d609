"""What work says about itself as it starts: the command that made it, and where to follow it."""

import json
import logging
import os
import shlex
import socket
from collections.abc import Sequence
from pathlib import Path

from fbcc import storage
from fbcc.basics.addresses import Address
from fbcc.config.keys import Flat
from fbcc.config.plugins import ARCHIVE_FOLDER
from fbcc.config.reading import Source
from fbcc.runs import progress_file
from fbcc.runs.config import Config
from fbcc.runs.workspace import walk

log = logging.getLogger(__name__)

VERBS = {"run": "train", "search": "tune", "study": "ablate"}


def format_command(folder: Path, source: Source, overrides: Flat) -> str:
    """Return the command of the work in `folder`. A dictionary is named by the file that the archive has for it."""
    kind = walk.get_kind(folder)
    file = source if isinstance(source, str) else str(folder / ARCHIVE_FOLDER / f"{kind}.yaml")
    return amend_command(shlex.join(["fbcc", VERBS[kind], file]), overrides)


def amend_command(command: str, changes: Flat, without: Sequence[str] = ()) -> str:
    """Return the command with these settings, in place of any that it had for them or for the keys `without`."""
    replaced = tuple(f"{key}{end}" for key in [*changes, *without] for end in "=.")
    kept = [word for word in shlex.split(command) if not word.startswith(replaced)]
    added = [f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in changes.items()]
    return shlex.join([*kept, *added])


def announce(folder: Path, command: str, configs: Sequence[Config], data: str) -> None:
    """Note what the work is, for `fbcc status`. A Ray job also says how to reach it, since it chose the place."""
    methods = ", ".join(dict.fromkeys(config.method.name for config in configs))
    progress_file.write(folder, command=command, data=data, method=methods)
    if not storage.is_in_ray_job():
        return
    root = folder.parents[1]
    arguments = shlex.join([folder.name, "--workspace", str(root)])
    machine = f", on {socket.gethostname()}" if storage.is_local(root) else ""
    lines = [f"Its workspace is {root}{machine}. To follow it:", f"  fbcc status {arguments}"]
    if configs[0].tracking.enabled:
        server = os.environ.get("MLFLOW_TRACKING_URI")
        variable = f"MLFLOW_TRACKING_URI={shlex.quote(str(Address(server)))} " if server else ""
        lines.append(f"  {variable}fbcc ui {arguments}")
    log.info("%s", "\n".join(lines))
