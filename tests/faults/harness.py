"""Commands under faults, and what they leave behind."""

import ctypes
import json
import os
import resource
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from tests.support import Cli, completed


def start(home, words, fault=None):
    cli = Cli(home / "work")
    cli.env["TMPDIR"] = str(home / "tmp")
    prepare = fault and partial(fault[0], home, *fault[1:])
    return cli.start(*words, cwd=home, stderr=subprocess.STDOUT, preexec_fn=prepare)


def finish(home, process):
    """Its exit status, and what it said."""
    done = completed(process, status=None)
    return done.returncode, done.stdout


def run(home, words, fault=None):
    return finish(home, start(home, words, fault))


def kill_after(home, words, seconds):
    process = start(home, words)
    time.sleep(seconds)
    process.kill()
    return finish(home, process)[0]


def die_at(home, step):
    """Just before its `step`th renaming or deletion, which are the moments at which what is stored changes."""
    left = [step]

    def count(event, arguments):
        if event in ("os.rename", "os.remove", "os.rmdir", "os.symlink") and f"{home}/tmp" not in str(arguments):
            left[0] -= 1
            if left[0] == 0:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count)


def full_disk(home, size):
    """No file can grow past `size`."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def as_an_ordinary_user(home):
    """Root gives up the capabilities with which it writes to read-only folders."""
    ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)())


def little_memory(home):
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**30,) * 2)


def state(home):
    """What a user would miss: every model, output and photo. Loading a model checks its checksums."""
    from fbcc.model import folder

    found = {}
    for index in sorted(home.glob("*/model.json")) + sorted(home.glob("work/runs/*/model/model.json")):
        model = folder.load(index.parent)
        history = [(each.verb, each.undone, each.before is not None) for each in model.history]
        found[str(index.relative_to(home))] = json.loads(index.read_text())["sha256"], model.table, history
    outputs = [*home.glob("photos/*"), *home.glob("*.csv"), *home.glob("sorted/*/[!.]*")]
    return found | {str(file.relative_to(home)): file.read_bytes() for file in outputs}


def litter(home):
    files = [path for path in home.rglob("*") if path.name.endswith((".partial", ".pending", ".learning"))]
    return [*files, *home.glob("tmp/fbcc*"), *home.glob("*/.lock"), *home.glob("work/runs/*/.lock")]
