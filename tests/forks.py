"""Processes forked from a server that has imported everything. A new interpreter would spend seconds on imports.

A fork ignores the variables that Python or a library reads only on starting, such as HF_HOME.
"""

import atexit
import multiprocessing
import multiprocessing.forkserver
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import Future, wait
from contextlib import chdir
from multiprocessing.connection import Connection
from pathlib import Path
from unittest import mock

import cloudpickle

ROOT = Path(__file__).parents[1]
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["tests.preloaded"])
SERVERS_ENVIRONMENT = dict(os.environ)  # From before any test could change it.


def start_server():
    with chdir(ROOT), mock.patch.dict(os.environ, SERVERS_ENVIRONMENT, clear=True):
        multiprocessing.forkserver.ensure_running()


class Fork:
    """Calls `function` in a process and session of its own. The options and methods are those of subprocess.Popen."""

    def __init__(
        self,
        function,
        *,
        env=None,
        cwd=None,
        preexec_fn=None,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors=None,
    ):
        self.args = function
        self.stdout, output = _channel(stdout, text, errors)
        self.stderr, messages = (None, output) if stderr == subprocess.STDOUT else _channel(stderr, text, errors)
        calls = cloudpickle.dumps((preexec_fn, function))
        environment = {name: os.fspath(value) for name, value in (os.environ if env is None else env).items()}
        arguments = (calls, environment, Path(cwd or ".").absolute(), output, messages)
        start_server()
        # As a daemon, it ends with the tests at the latest.
        self._process = FORKS.Process(target=_main, args=arguments, daemon=True)
        with output, messages:
            self._process.start()
        self.pid = self._process.pid
        self._readings = None

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def communicate(self, timeout=None):
        if self._readings is None:
            self._readings = [_read_in_background(self.stdout), _read_in_background(self.stderr)]
        if wait(self._readings, timeout).not_done:
            raise subprocess.TimeoutExpired(self.args, timeout)
        self.wait(timeout)
        return tuple(reading.result() for reading in self._readings)

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.communicate()


def _channel(target, text, errors):
    """The stream for the test to read, if `target` asks for a pipe, and the descriptor that the fork writes to."""
    if target == subprocess.PIPE:
        reading, writing = os.pipe()
        return os.fdopen(reading, "r" if text else "rb", errors=errors), Connection(writing)
    if target == subprocess.DEVNULL:
        return None, Connection(os.open(os.devnull, os.O_WRONLY))
    return None, Connection(os.dup(target if isinstance(target, int) else target.fileno()))


def _read_in_background(stream):
    content = Future()

    def read():
        try:
            with stream:
                content.set_result(stream.read())
        except ValueError as error:
            content.set_exception(error)

    if stream is None:
        content.set_result(None)
    else:
        threading.Thread(target=read, daemon=True).start()
    return content


def _main(calls, environment, cwd, output, messages):
    """Makes this fork look like a new interpreter, and then does its work."""
    import numpy as np
    import torch

    from tests.preloaded import VARIABLES

    os.setsid()
    os.dup2(output.fileno(), 1)
    os.dup2(messages.fileno(), 2)
    output.close()
    messages.close()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(VARIABLES | environment)
    sys.path[:0] = [str(cwd), *filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))]
    tempfile.tempdir = None
    np.random.seed()
    torch.seed()
    multiprocessing.current_process().daemon = False  # A daemon may have no children.

    prepare, function = pickle.loads(calls)
    if prepare:
        prepare()
    # A shell's background jobs ignore the first signal, and nohup ignores the second.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    try:
        function()
    finally:
        atexit._run_exitfuncs()  # multiprocessing would skip them.
