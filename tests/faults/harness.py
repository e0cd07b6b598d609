"""Commands under faults, and what they leave behind."""

import ctypes
import itertools
import json
import os
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from fbcc.model import folder
from tests.commands import Cli, completed


def start(home, words, fault=None):
    """`fault` is called in the command's process before the command."""
    cli = Cli(home / "work")
    cli.env["TMPDIR"] = str(home / "tmp")
    return cli.start(*words, cwd=home, stderr=subprocess.STDOUT, preexec_fn=fault)


def finish(process):
    """Its exit status, and what it printed."""
    done = completed(process, status=None)
    return done.returncode, done.stdout


def run(home, words, fault=None):
    return finish(start(home, words, fault))


def kill_after(home, words, seconds):
    process = start(home, words)
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    process.kill()
    return finish(process)[0]


def die_at(step):
    """Dies just before its `step`th renaming or deletion, which are the moments at which what is stored changes."""
    steps = itertools.count(1)

    def count(event, arguments):
        if event not in ("os.rename", "os.remove", "os.rmdir", "os.symlink"):
            return
        is_temporary = os.environ["TMPDIR"] in str(arguments)
        is_tidying = event == "os.remove" and str(arguments[0]).endswith(".partial")
        if not (is_temporary or is_tidying) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count)


def full_disk(size):
    """No file can grow past `size`."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def as_an_ordinary_user():
    """Root gives up the capabilities with which it writes to read-only folders."""
    ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)())


def little_memory():
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**30,) * 2)


def state(home):
    """What a user would miss: every model, output and photo. Loading a model checks its checksums."""
    models = {}
    for index in sorted(home.glob("*/model.json")) + sorted(home.glob("work/runs/*/model/model.json")):
        model = folder.load(index.parent)
        history = [(change.verb, change.undone, change.before is not None) for change in model.history]
        models[str(index.relative_to(home))] = json.loads(index.read_text())["sha256"], model.table, history
    outputs = [*home.glob("photos/*"), *home.glob("*.csv"), *home.glob("sorted/*/[!.]*")]
    return models | {str(file.relative_to(home)): file.read_bytes() for file in outputs}


def litter(home):
    files = [path for path in home.rglob("*") if path.name.endswith((".partial", ".pending", ".learning"))]
    return [*files, *home.glob("*/.lock"), *home.glob("work/runs/*/.lock")]
