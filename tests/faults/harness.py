"""Commands under faults. Each runs in a fork of a process that has imported everything, so a trial takes moments."""

import ctypes
import json
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import time
from pathlib import Path

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["tests.faults.preloaded"])


def start(home, words, fault=None):
    process = FORKS.Process(target=_command, args=(str(home), [str(word) for word in words], fault))
    process.start()
    return process


def finish(home, process):
    """Its exit status, and what it said."""
    process.join(300)
    process.kill()
    log = Path(home, "logs", str(process.pid))
    return process.exitcode, log.read_text() if log.exists() else ""


def run(home, words, fault=None):
    return finish(home, start(home, words, fault))


def kill_after(home, words, seconds):
    process = start(home, words)
    time.sleep(seconds)
    process.kill()
    return finish(home, process)[0]


def _command(home, words, fault):
    from fbcc.cli import app

    os.chdir(home)
    tempfile.tempdir = os.environ["TMPDIR"] = f"{home}/tmp"
    os.environ["FBCC_WORKSPACE"] = f"{home}/work"
    # Through a pipe, which a limit on the size of files does not bind.
    log, (reading, writing) = os.open(f"logs/{os.getpid()}", os.O_WRONLY | os.O_CREAT), os.pipe()
    if not (copier := os.fork()):
        os.close(writing)
        while text := os.read(reading, 65536):
            os.write(log, text)
        os._exit(0)
    os.dup2(writing, 1), os.dup2(writing, 2)
    if fault:
        fault[0](home, *fault[1:])
    try:
        app(words)
    except SystemExit as ending:
        sys.stderr.flush()
        os.closerange(1, 1024)
        os.waitpid(copier, 0)
        os._exit(ending.code)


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
